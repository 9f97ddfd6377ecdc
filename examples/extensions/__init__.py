"""A term of the loss, a labeller and a scorer: `--user-dir examples/extensions`."""

from . import from_names, length, masked  # noqa: F401 (importing them registers them)
