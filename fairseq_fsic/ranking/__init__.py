"""Choosing a caption: proposers give texts, and scorers score texts. Each is one file."""
