"""The fairseq model."""
