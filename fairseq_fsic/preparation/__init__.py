"""`fsic prepare`: from users' files to a prepared data set."""
