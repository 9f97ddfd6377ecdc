"""All that knows fairseq: the task, the model, the criterion, the optimiser and our patches."""

import fairseq  # noqa: F401 (importing it registers these modules, so it must come first)
