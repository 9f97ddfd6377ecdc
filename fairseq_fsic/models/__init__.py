"""The fairseq model."""

# Importing fairseq registers our task, which imports `caption.py`. So fairseq must come first.
import fairseq  # noqa: F401
