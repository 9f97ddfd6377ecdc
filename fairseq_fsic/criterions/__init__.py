"""The fairseq criterion."""
