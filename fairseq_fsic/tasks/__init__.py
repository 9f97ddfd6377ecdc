"""fairseq's task, in `few_shot_caption.py`, and what it needs."""

import fairseq  # noqa: F401 (importing it registers these modules, so it must come first)
