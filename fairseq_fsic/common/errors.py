"""Failures that get one message and no traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Those that only the extra `train` installs.
TRAIN_MODULES = """gguf h5py huggingface_hub hydra matplotlib omegaconf safetensors scipy
sentencepiece tensorboard torch torchvision transformers""".split()


class InputError(ValueError):
    """Bad input. The message names the file or the setting, and the cause."""


class OtherInputsError(InputError):
    """A data set exists, but was prepared from something else."""


class BusyError(InputError):
    """Another command is writing the same thing."""


class TrainingError(RuntimeError):
    """fairseq stopped for a reason other than bad input."""


def printable(text: str, keep: str = "\n\t") -> str:
    """Without what a terminal would obey or UTF-8 cannot hold. The escapes are JSON's."""
    return _UNPRINTABLE.sub(lambda c: c[0] if c[0] in keep else f"\\u{ord(c[0]):04x}", text)


def one_line(text: str) -> str:
    """For output with a line for each caption."""
    return printable(text.replace("\n", "\\n"), keep="")


def require_torch(purpose: str) -> None:
    """A tutor's users may have the light install."""
    require_extra("train", purpose, "torch")


@contextmanager
def naming_the_extra(purpose: str) -> Iterator[None]:
    """If an import within fails for lack of the extra `train`, it says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) in TRAIN_MODULES:
            require_extra("train", purpose, package)
        raise


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """For the heavy packages that few users need."""
    if not all(map(find_spec, modules)):
        raise InputError(f"{purpose} needs the extra {extra}: pip install 'fairseq-fsic[{extra}]'")
