"""Models on the Hugging Face hub, or in folders of the same layout."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_fsic.errors import InputError


class Source(NamedTuple):
    name: str
    revision: str | None = None  # a commit on the hub; None for a folder

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "Source":
        """A folder by its full path, or a name at the commit that it stands for today."""
        if Path(name, "config.json").is_file():
            return cls(str(Path(name).resolve()))
        return cls(name, cls(name, revision).file("config.json").parent.name)

    def file(self, name: str) -> Path:
        """Downloaded if need be. A file of a known commit that is cached needs no network."""
        if Path(self.name).is_absolute():
            if not Path(self.name, "config.json").is_file():
                raise InputError(
                    f"{self.name}: there is no model in this folder. If it has moved, name its "
                    "new place with --encoder or --pretrained-model"
                )
            return Path(self.name, name)
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # its HTTP library's errors share no class with its own
            cause = str(error).strip().split("\n")[0]
            raise InputError(f"cannot fetch {name} of {self.name}: {cause}") from OSError(error)


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def require_weights(name: str, missing: Collection[str]) -> None:
    """transformers would put random values in their place."""
    if missing:
        raise InputError(f"{name}: lacks {len(missing)} of its weights, such as {min(missing)}")
