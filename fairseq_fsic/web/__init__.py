"""The chat server, the review page and the report."""
