"""Where a tutor is, and whether this user has named it for this project."""

import os
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fairseq_fsic.common.atomic import format_json, write_text
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.outputs import state_folder
from fairseq_fsic.project.models import Agreement
from fairseq_fsic.project.project import Project
from fairseq_fsic.readers.text import UserFile
from fairseq_fsic.settings import NamedJudge, NamedTutor


@dataclass(frozen=True)
class Address:
    place: str  # an OpenAI-compatible URL, or the name or folder of a model of transformers
    model: str = ""  # on that server
    key_env: str = ""  # the environment variable that holds its key
    flag: str = "--tutor"  # that named it, for messages

    @classmethod
    def of_tutor(cls, settings: NamedTutor) -> "Address | None":
        return cls._named(settings.tutor, settings.tutor_model, settings.tutor_key_env, "--tutor")

    @classmethod
    def of_judge(cls, settings: NamedJudge) -> "Address | None":
        return cls._named(settings.judge, settings.judge_model, settings.judge_key_env, "--judge")

    @classmethod
    def _named(
        cls, given: object, model: str | None, key_env: str | None, flag: str
    ) -> "Address | None":
        if not given:
            if model or key_env:
                raise InputError(f"{flag}-model and {flag}-key-env need {flag}")
            return None
        place = str(given).rstrip("/")
        if "://" not in place:
            if model or key_env:
                raise InputError(f"{flag} {place} is no URL. Write it as http://localhost:11434/v1")
            return cls(str(Path(place).resolve()) if Path(place).is_dir() else place, flag=flag)
        try:
            url = urlsplit(place)
            is_whole = url.hostname and url.port != 0 and place.isprintable()
        except ValueError:
            is_whole = False
        if not is_whole:
            raise InputError(f"{flag} is no URL. Write it as http://localhost:11434/v1")
        if url.scheme not in ("http", "https") or url.username or url.password or url.query:
            raise InputError(
                f"{flag} must be a plain http or https URL, as it is recorded. "
                f"Give a key with {flag}-key-env"
            )
        if not key_env and (url.scheme, url.hostname) == ("https", "api.openai.com"):
            key_env = "OPENAI_API_KEY"
        return cls(place.removesuffix("/chat/completions"), model or "", key_env or "", flag)

    @property
    def is_url(self) -> bool:
        return "://" in self.place

    @property
    def name(self) -> str:
        return self.model or Path(self.place).name

    def is_same(self, other: "Address | Agreement") -> bool:
        return (self.place, self.model) == (other.place, other.model)

    def key(self) -> str:
        key = os.environ.get(self.key_env, "").strip() if self.key_env else ""
        if self.key_env and not (key and key.isascii() and key.isprintable()):
            # Not by name: someone may have given the key itself.
            raise InputError(
                f"the environment variable that {self.flag}-key-env names holds no key"
            )
        return key


def named_address(project: Project, agreement: Agreement) -> Address:
    """With its key's variable, if this user has named it. A project may be a stranger's."""
    if address := find_named(project, agreement):
        return address
    flags = ["--tutor", agreement.place]
    if agreement.model:
        flags += ["--tutor-model", agreement.model]
    raise InputError(
        f"{project.folder}: has a tutor that you have not named for it, so nothing is sent. "
        f"If your images may go there, give `fsic learn` or `fsic review` {shlex.join(flags)}"
    )


def find_named(project: Project, agreement: Agreement) -> Address | None:
    return next((one for one in _named_for(project) if one.is_same(agreement)), None)


def set_named(project: Project, agreement: Agreement, address: Address | None) -> None:
    """Record that this user has named the tutor, or with None, forget that."""
    named = [one for one in _named_for(project) if not one.is_same(agreement)]
    if address:
        named.append(address)
    write_text(_file_of(project), "".join(format_json(asdict(one)) for one in named))


def _named_for(project: Project) -> list[Address]:
    file = _file_of(project)
    return [Address(**one) for one in UserFile(file).json_values()] if file.exists() else []


def _file_of(project: Project) -> Path:
    return state_folder() / "tutors" / f"{digest_of(str(project.folder.resolve()))}.json"
