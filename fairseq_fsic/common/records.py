"""What training tells `fsic train`: lines of JSON in the log, beside fairseq's own statistics."""

import json
import logging
from typing import Any

LOGGER = "fsic"
TRAINING = "Training"  # the job of a "progress" event


def record(event: str, **fields: Any) -> None:
    logging.getLogger(LOGGER).info(json.dumps({"event": event} | fields))
