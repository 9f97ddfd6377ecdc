"""The fairseq model."""

# fairseq registers the task as it loads, and that needs `caption` whole: so it must load first.
import fairseq  # noqa: F401
