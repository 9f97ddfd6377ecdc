"""The fairseq task."""

import fairseq  # noqa: F401 (as in `models`)
