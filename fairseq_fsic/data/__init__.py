"""From a prepared data set to batches: the three training streams, and samples of them."""
