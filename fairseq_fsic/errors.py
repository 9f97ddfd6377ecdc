"""Failures that get one message and no traceback."""


class InputError(ValueError):
    """Bad input. The message names the file or the setting, and the cause."""


class TrainingError(RuntimeError):
    """fairseq stopped for a reason other than bad input."""
