"""The three training streams, and text as tokens."""
