"""The paper's method and our additions put together: one model, one objective, one check."""

from fairseq_fsic.vlm import decoder  # noqa: F401 (importing it registers it)
