"""Users' files, the prepared data set and the three streams."""
