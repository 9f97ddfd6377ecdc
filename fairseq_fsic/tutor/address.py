"""Where a tutor is, and whether this user has named it for this project."""

import json
import os
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fairseq_fsic.common.atomic import write_json
from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.outputs import state_folder
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import TUTOR


@dataclass(frozen=True)
class Address:
    place: str  # an OpenAI-compatible URL, or the name or folder of a model of transformers
    model: str = ""  # on that server
    key_env: str = ""  # the environment variable that holds its key
    flag: str = "--tutor"  # that named it, for messages

    @classmethod
    def named(
        cls,
        tutor: object = None,
        tutor_model: str | None = None,
        tutor_key_env: str | None = None,
        flag: str = "--tutor",
    ) -> "Address | None":
        if not tutor:
            if tutor_model or tutor_key_env:
                raise InputError(f"{flag}-model and {flag}-key-env need {flag}")
            return None
        place = str(tutor).rstrip("/")
        if "://" not in place:
            if tutor_model or tutor_key_env:
                raise InputError(f"{flag} {place} is no URL. Write it as http://localhost:11434/v1")
            return cls(str(Path(place).resolve()) if Path(place).is_dir() else place)
        url = urlsplit(place)
        if url.scheme not in ("http", "https") or url.username or url.password or url.query:
            raise InputError(
                f"{flag} must be a plain http or https URL, as it is recorded. "
                f"Give a key with {flag}-key-env"
            )
        own = "OPENAI_API_KEY" * ((url.scheme, url.hostname) == ("https", "api.openai.com"))
        return cls(
            place.removesuffix("/chat/completions"), tutor_model or "", tutor_key_env or own, flag
        )

    @classmethod
    def of(cls, project: Project) -> "Address | None":
        """The project's tutor, once this user has named it. A project may be a stranger's."""
        if not (recorded := project.store.fact("tutor")):
            return None
        file = _consent(project)
        named = cls(**json.loads(file.read_bytes())) if file.exists() else None
        if named and [named.place, named.model] == recorded:
            return named
        flags = shlex.join(
            ["--tutor", recorded[0], *["--tutor-model", recorded[1]] * bool(recorded[1])]
        )
        raise UnnamedTutorError(
            f"{project.folder}: has a tutor that you have not named for it, so nothing is sent. "
            f"If your images may go there, add {flags}"
        )

    def remember(self, project: Project) -> None:
        project.store.record("tutor", [self.place, self.model])
        write_json(_consent(project), asdict(self))

    @property
    def is_url(self) -> bool:
        return "://" in self.place

    @property
    def author(self) -> str:
        return f"{self.model or Path(self.place).name} {TUTOR}"

    def key(self) -> str:
        key = os.environ.get(self.key_env, "").strip() if self.key_env else ""
        if self.key_env and not (key and key.isascii() and key.isprintable()):
            # Not by name: someone may have given the key itself.
            raise InputError(
                f"the environment variable that {self.flag}-key-env names holds no key"
            )
        return key


class UnnamedTutorError(InputError):
    pass


def _consent(project: Project) -> Path:
    return state_folder() / "tutors" / f"{digest_of(str(project.folder.resolve()))}.json"
