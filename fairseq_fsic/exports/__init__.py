"""Portable models, for `fsic` and for other programs."""
