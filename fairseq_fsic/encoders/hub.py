"""Models on the Hugging Face hub, or in folders. What is in the cache needs no network."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fairseq_fsic.common.atomic import write_bytes
from fairseq_fsic.common.digests import digest_of, sampled_digest
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.outputs import state_folder

T = TypeVar("T")
_CONFIG, _OF_FOLDER = "config.json", "folder-"
_SMALL = (".json", ".txt", ".model", ".jinja")
_WEIGHTS = {"model.safetensors": ".safetensors", "pytorch_model.bin": ".bin"}  # and their suffixes
_UNREADABLE = (OSError, ValueError, TypeError, AttributeError, KeyError)
_ADVICE = {
    401: "there is no such model, or it needs a login. Check the name, or run `hf auth login`",
    403: "access is denied. If it is gated, accept its terms on its page and run `hf auth login`",
    404: "the hub has no such model, revision or file",
    429: "the hub is limiting requests. Wait a few minutes, or run `hf auth login`",
}


class ModelPlace(NamedTuple):
    name: str  # on the hub, or a folder's full path
    revision: str | None = None  # a commit on the hub, or a digest of the folder's files

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> "ModelPlace":
        """A name stands for the commit that is in the cache, or else for the latest."""
        if (
            revision
            and revision.startswith(_OF_FOLDER)
            and (known := _place_file(revision)).exists()
        ):
            place = Path(os.fsdecode(known.read_bytes()))
            name = str(place) if place.name == name and place.is_dir() else name
        if Path(name, _CONFIG).is_file():
            files = [f for f in Path(name).iterdir() if f.suffix in (*_SMALL, *_WEIGHTS.values())]
            found = cls(str(Path(name).resolve()), _OF_FOLDER + sampled_digest(files))
            if cls(name, revision).differs_from(found):
                raise InputError(f"{name}: holds other weights than the model was trained with")
            return found
        exported = (revision or "").startswith(_OF_FOLDER) and "/" not in name
        if Path(name).is_absolute() or Path(name).is_dir() or exported:
            raise InputError(
                f"{name}: there is no model in this folder. If it has moved, name its new place "
                "with --encoder or --pretrained-model"
            )
        commit = None if (revision or "").startswith(_OF_FOLDER) else revision
        return cls(name, cls(name, commit).file(_CONFIG).parent.name)

    @property
    def shared_name(self) -> str:
        """For an export, which must not tell where things lie on this machine.

        This user's own state folder then keeps the place, so that the export still opens here.
        """
        if not Path(self.name).is_absolute():
            return self.name
        with suppress(OSError):
            write_bytes(_place_file(self.revision or ""), os.fsencode(self.name))
        return Path(self.name).name

    @property
    def is_gone(self) -> bool:
        """It was a folder, and is not there. An export records only a folder's own name."""
        local = Path(self.name).is_absolute() or (self.revision or "").startswith(_OF_FOLDER)
        return local and not (Path(self.name).is_absolute() and Path(self.name).exists())

    def differs_from(self, other: "ModelPlace") -> bool:
        """False where it cannot be told, as between a name on the hub and a folder."""
        kinds = {one.revision and one.revision.startswith(_OF_FOLDER) for one in (self, other)}
        return kinds in ({True}, {False}) and self.revision != other.revision

    def moved_to(self, name: str | None) -> "ModelPlace":
        """The same model at its new place, or else at the recorded one."""
        return ModelPlace.find(name or self.name, self.revision)

    @property
    def folder(self) -> Path:
        return self.file(_CONFIG).parent

    def file(self, name: str) -> Path:
        """Downloaded if need be."""
        if Path(self.name).is_absolute():
            return Path(self.name, name)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        with self._fetching():
            if isinstance(
                path := try_to_load_from_cache(self.name, name, None, self.revision), str
            ):
                return Path(path)
            return Path(hf_hub_download(self.name, name, revision=self.revision))

    def load(self, read: Callable[[Path], T]) -> T:
        """`read(folder)`, which needs the small files. They are fetched only if it fails."""
        if not Path(self.name).is_absolute():
            with suppress(*_UNREADABLE):
                if len([file for file in self.folder.iterdir() if file.suffix in _SMALL]) > 1:
                    return read(self.folder)
            self._download(*(f"*{suffix}" for suffix in _SMALL))
        try:
            return read(self.folder)
        except _UNREADABLE as error:
            raise InputError(f"cannot load {self.name}: {cause_of(error)}") from error

    def with_weights(self) -> Path:
        """The folder, once the weights are in it."""
        for name, suffix in _WEIGHTS.items() if not Path(self.name).is_absolute() else ():
            if not _has_weights(self.folder):
                self._download(f"{name.removesuffix(suffix)}*{suffix}", f"{name}.index.json")
        if not _has_weights(self.folder):
            raise InputError(f"{self.name}: has no weights that transformers can load")
        return self.folder

    def _download(self, *patterns: str) -> None:
        from huggingface_hub import snapshot_download

        with self._fetching():
            snapshot_download(
                self.name, revision=self.revision, allow_patterns=[*patterns], ignore_patterns="*/*"
            )

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its HTTP library's errors share no class with its own
            raise InputError(f"cannot fetch {self.name}: {cause_of(error)}") from error


def _place_file(revision: str) -> Path:
    return state_folder() / "models" / digest_of(revision)


def cause_of(error: BaseException) -> str:
    """In one line. The hub's library hides a refusal behind advice to check the connection."""
    link: BaseException | None = error
    while link:
        if advice := _ADVICE.get(getattr(getattr(link, "response", None), "status_code", 0)):
            return advice
        link = link.__cause__ or link.__context__
    return str(error).strip().split("\n")[0] or type(error).__name__


def _has_weights(folder: Path) -> bool:
    for name in _WEIGHTS:
        index = folder / f"{name}.index.json"
        parts = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else [name]
        if all((folder / part).is_file() for part in set(parts)):
            return True
    return False


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_tokenizer(folder: Path) -> Any:
    try:
        return checked_tokenizer(quiet_transformers().AutoTokenizer.from_pretrained(folder))
    except (ValueError, TypeError) as error:
        raise OSError(f"its tokeniser's files are missing or broken: {error}") from error


def checked_tokenizer(tokenizer: Any) -> Any:
    """Where its files are missing, transformers makes one that knows only the special tokens."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise OSError("its tokeniser's files are missing")
    return tokenizer


def require_weights(name: str, missing: Collection[str]) -> None:
    """transformers would put random values in their place."""
    if missing:
        raise InputError(f"{name}: lacks {len(missing)} of its weights, such as {min(missing)}")
