"""Choosing among an image's candidate captions."""
