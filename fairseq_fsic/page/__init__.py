"""The HTML pages: the report, and the one review page, live or as a file."""
