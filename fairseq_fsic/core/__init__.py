"""The method, in plain torch."""
