"""The HTTP server, and the live review page."""
