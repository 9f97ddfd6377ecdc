"""Driving `fairseq-train`."""
