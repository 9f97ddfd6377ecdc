"""Scores, and the one evaluation of any captioner."""
