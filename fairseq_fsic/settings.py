"""Each command's settings, declared once.

A field here is the command's option, its function's keyword, and its line in the reference.
"""

import inspect
import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.identity import DEFAULT_ENCODER
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.common.settings import LOOPBACK, PRECISIONS, SIDECARS, flag, listed
from fairseq_fsic.readers.rows import SIDECAR_LAYOUTS, ReadOptions
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.training.recipes import NAMES, Flags
from fairseq_fsic.training.variants import VARIANTS

S = TypeVar("S", bound="Settings")
R = TypeVar("R")
Place = str | os.PathLike[str]
PathKind = Literal["existing", "file", "folder", "new file", "new folder", "model"]
Kind = type | PathKind | Literal["number"] | tuple[str, ...]
Limit = int | str | Sequence[str] | Mapping[str, int] | None  # N, FIELD=N, or several
VOCABULARIES = ("sentencepiece", "words")
REQUIRED: Any = MISSING
TUTORS_FLAGS = ("prompt", "context", "keep-form", "cpu")  # of training's, those that a tutor has


def option(
    default: Any,
    help: str = "",
    *,
    kind: Kind = str,
    several: bool = False,
    least: int = 1,
    most: float = 10**8,
    flag: str = "",
    argument: str = "",
    metavar: str | None = None,
    envvar: str | None = None,
) -> Any:
    """`kind` is a type, a kind of path, or the choices. Unlike a "number", a float must be above 0.

    With `argument`, the command takes it by its position, under that name.
    """
    declared: dict[str, Any] = {
        "help": help,
        "kind": kind,
        "several": several,
        "least": least,
        "most": most,
    }
    declared |= {"flag": flag, "argument": argument, "metavar": metavar, "envvar": envvar}
    return field(default=default, metadata=declared)


def switch(help: str, default: bool = False, flag: str = "") -> Any:
    return option(default, help, kind=bool, flag=flag)


def several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _is_default(value: object, default: object) -> bool:
    """A table in memory, such as a data frame, cannot be compared."""
    if isinstance(value, tuple | list):
        return not value or (all(isinstance(one, str) for one in value) and value == default)
    return isinstance(value, str | int | float | None) and value == default


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A field that is no `option` is for Python alone."""

    progress: Listener | None = None

    def __post_init__(self) -> None:
        for declared in fields(self):
            value, own = getattr(self, declared.name), declared.metadata
            if not own or value is None:
                continue
            name, kind = own["flag"] or flag(declared.name), own["kind"]
            if kind is float and not 0 < value <= own["most"]:
                most = f", and at most {own['most']}" if own["most"] == 1 else ""
                raise InputError(f"{name} is {value}, but must be above 0{most}")
            if kind is int and not own["least"] <= value <= own["most"]:
                limits = f"from {own['least']} to {own['most']:,}"
                raise InputError(f"{name} is {value}, but must be {limits}")
            if isinstance(kind, tuple) and value not in kind:
                raise InputError(f"{name} is {value!r}, but must be one of {', '.join(kind)}")

    def changed(self, group: type["Settings"]) -> dict[str, Any]:
        """Those of a group of options that are not at their defaults."""
        options = (one for one in fields(group) if one.metadata)
        values = ((one, getattr(self, one.name)) for one in options)
        return {one.name: value for one, value in values if not _is_default(value, one.default)}

    def as_group(self, group: type[S]) -> S:
        return group(**self.changed(group))


def command(kind: type[S], *positional: str) -> Callable[[Callable[[S], R]], Callable[..., R]]:
    """Make a function of one settings object take its fields as arguments."""
    declared, parameter = {one.name: one for one in fields(kind)}, inspect.Parameter
    signature = inspect.Signature(
        [
            parameter(
                name,
                parameter.POSITIONAL_OR_KEYWORD if name in positional else parameter.KEYWORD_ONLY,
                default=parameter.empty
                if declared[name].default is MISSING
                else declared[name].default,
                annotation=declared[name].type,
            )
            for name in dict.fromkeys([*positional, *declared])
        ]
    )

    def decorate(function: Callable[[S], R]) -> Callable[..., R]:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> R:
            settings = kind(**signature.bind(*arguments, **keywords).arguments)
            with reporting_to(settings.progress):
                return function(settings)

        vars(call)["__signature__"] = signature
        return call

    return decorate


@dataclass(frozen=True, kw_only=True)
class Hardware(Settings):
    device: str | None = option(
        None, "By default a GPU, if there is one.", kind=("cpu", "cuda", "mps")
    )
    precision: str = option(
        "auto",
        "The precision of pretrained models. auto is the fastest on this hardware.",
        kind=PRECISIONS,
    )


@dataclass(frozen=True, kw_only=True)
class Replacing(Settings):
    force: bool = switch("Replace a file that someone else wrote or changed.")


@dataclass(frozen=True, kw_only=True)
class Listing(Settings):
    encoding: str | Sequence[str] = option(
        ("utf-8",),
        "The encoding of all text files, or of one file or folder; may be repeated.",
        several=True,
        metavar="[FILE=]NAME",
    )
    image_column: str | None = option(None, "The column that holds the file names.")

    def read_options(self) -> ReadOptions:
        pairs = (one.rpartition("=") for one in several(self.encoding))
        named = {file: name for file, _, name in pairs}
        for file, name in named.items():
            try:
                io.TextIOWrapper(io.BytesIO(), name)
            except LookupError:
                raise InputError(f"--encoding: {name!r} is not a text encoding") from None
            if file and not Path(file).expanduser().exists():
                raise InputError(f"--encoding: {file!r} does not exist")
        usual = named.pop("", ReadOptions.encoding)
        others = tuple((Path(file).expanduser(), name) for file, name in named.items())
        return ReadOptions(usual, self.image_column, encodings=others)


@dataclass(frozen=True, kw_only=True)
class Reading(Listing):
    caption_column: str | Sequence[str] = option(
        (), "A column of captions. Repeat it for more captions of the same kind.", several=True
    )
    field: str | Sequence[str] = option(
        (),
        "A column that is written in its own form, such as a title or keywords; may be repeated.",
        several=True,
        metavar="COLUMN",
    )
    sidecars: str = option(
        "auto",
        "Whether x.txt beside x.jpg has a caption on each line, or is one whole caption.",
        kind=SIDECAR_LAYOUTS,
    )
    accept_drafts: bool = switch("Also learn from drafts that nobody has corrected or accepted.")

    def read_options(self) -> ReadOptions:
        names = tuple(dict.fromkeys(name.strip() for name in several(self.field)))
        if names and self.caption_column:
            raise InputError("give --field or --caption-column, and not both")
        if odd := [name for name in names if not name or ":" in name or "=" in name]:
            raise InputError(f"--field {odd[0]!r}: a field needs a name without : or =")
        return replace(
            super().read_options(),
            caption_columns=names or several(self.caption_column),
            fields=names if names[1:] else (),
            sidecars=self.sidecars,
            accept_drafts=self.accept_drafts,
        )


@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    max_words: Limit = option(
        None, "The most words of a caption, or of one field.", several=True, metavar="[FIELD=]N"
    )
    max_chars: Limit = option(
        None,
        "The most characters of a caption, or of one field.",
        several=True,
        metavar="[FIELD=]N",
    )
    starts_with: str = option("", "Begin each caption with this text.")
    avoid: str | Sequence[str] = option(
        "", "Never write these, such as man,woman.", metavar="WORDS"
    )

    def rules(self, forms: Mapping[str, Form], column: str = "caption") -> dict[str, Rules]:
        """For each field. `column` is a name by which a single one may be called."""
        avoid = listed(self.avoid) if isinstance(self.avoid, str) else self.avoid
        most_words, most_chars = (
            _limits(name, getattr(self, name), list(forms), column)
            for name in ("max_words", "max_chars")
        )
        starts = {next(iter(forms)): self.starts_with}
        return {
            name: Rules(
                form, most_words.get(name), most_chars.get(name), starts.get(name, ""), tuple(avoid)
            )
            for name, form in forms.items()
        }


def _limits(setting: str, given: Limit, names: list[str], column: str) -> dict[str, int]:
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    texts = several(str(given) if isinstance(given, int) else given or ())
    known = {(name or column).casefold(): name for name in names}
    found: dict[str, int] = {}
    for name, _, number in sorted(text.rpartition("=") for text in texts):
        if not number.strip().isdecimal() or not int(number):
            raise InputError(
                f"{flag(setting)} is {number}, but must be a whole number of at least 1"
            )
        if name and name.strip().casefold() not in known:
            raise InputError(
                f"{flag(setting)}: there is no field {name!r}, only {', '.join(known)}"
            )
        found |= dict.fromkeys([known[name.strip().casefold()]] if name else names, int(number))
    return found


@dataclass(frozen=True, kw_only=True)
class Moved(Settings):
    user_dir: Place | None = option(
        None, "A package that registers your own decoder or scorer.", kind="folder"
    )
    encoder: str | None = option(None, "The new place of the model's encoder, if it has moved.")
    pretrained_model: str | None = option(
        None, "The new place of its base model, if that has moved."
    )


@dataclass(frozen=True, kw_only=True)
class Searching(Moved):
    """What only a trained model takes."""

    beam: int | None = option(None, "Beam size. By default the model's own.", kind=int)
    lenpen: float | None = option(
        None, "Length penalty. By default the model's own.", kind="number"
    )
    rerank: bool = switch(
        "Decode once, without comparing candidates. It is faster.", True, "--no-rerank"
    )
    members: str = option("", "Decode with only these models of the ensemble, such as 0,2.")


@dataclass(frozen=True, kw_only=True)
class Decoding(Hardware, Searching, Limits):
    prompt: str | None = option(None, "Ask this, in place of what the model learned with.")


@dataclass(frozen=True, kw_only=True)
class NamedTutor(Settings):
    tutor: Place | None = option(
        None,
        "A large model that writes the captions: an OpenAI-compatible URL, to which your images "
        "then go, or a model of transformers that runs here.",
        metavar="URL_OR_MODEL",
    )
    tutor_model: str | None = option(None, "The model on that server.", metavar="NAME")
    tutor_key_env: str | None = option(
        None, "The environment variable that holds its key.", metavar="VARIABLE"
    )


@dataclass(frozen=True, kw_only=True)
class Loading(NamedTutor, Decoding):
    """What `Captioner.load` takes."""


@dataclass(frozen=True, kw_only=True)
class NamedJudge(Settings):
    judge: Place | None = option(
        None,
        "A large model that marks each sentence or tag as true or false. Name it as a --tutor. "
        "The images go to it.",
        metavar="URL_OR_MODEL",
    )
    judge_model: str | None = option(None, "The model on that server.", metavar="NAME")
    judge_key_env: str | None = option(None, "The variable that holds its key.", metavar="VARIABLE")


@dataclass(frozen=True, kw_only=True)
class Scoring(Settings):
    tokenizer: str = option("words", "ptb is the one that papers use.", kind=("words", "ptb"))
    meteor: bool = switch("Add METEOR (needs Java).")
    spice: bool = switch("Add SPICE (needs Java, and Maven once).")
    word_vectors: Place | None = option(None, "Add WMD, from this word2vec file.", kind="file")
    java_timeout: float = option(3600.0, "Seconds allowed for each Java step.", kind=float)


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    recipe: Place | None = option(
        None, f"{', '.join(NAMES)} or a YAML file. By default the data decides."
    )
    scale: float | None = option(None, "Make the recipe's schedule longer or shorter.", kind=float)
    flags: Mapping[str, Any] | None = None  # for fairseq-train; the command takes them as FLAGS

    def fairseq_flags(self) -> Flags:
        """From {"lora_rank": 4} or {"--lora-rank": 4} to fairseq's spelling."""
        found = {}
        for name, value in (self.flags or {}).items():
            name = name.lstrip("-").replace("_", "-")
            if str(value).lower().lstrip("+-") in ("nan", "inf", "infinity"):
                raise InputError(f"--{name} is {value}, but must be a finite number")
            found[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        return found


@dataclass(frozen=True, kw_only=True)
class Training(Recipe):
    time_budget: float | None = option(
        None, "Shorten training to fit.", kind=float, metavar="MINUTES"
    )
    gpus: int | None = option(None, "Train on so many GPUs.  [default: 1]", kind=int)
    prompt: str | None = option(None, "What the model is asked. By default the captions decide.")
    context: str | Sequence[str] | None = option(
        None,
        "The columns that the model reads, such as title,place, or '' for none. By default every "
        "short one.",
        metavar="COLUMNS",
    )

    def fairseq_flags(self) -> Flags:
        found = super().fairseq_flags()
        if self.prompt:
            found["prompt"] = self.prompt
        if self.context is not None:
            found["context"] = ",".join(several(self.context))
        if self.gpus:
            found["distributed-world-size"] = self.gpus
        return found


@dataclass(frozen=True, kw_only=True)
class Inputs(Reading, Hardware):
    pairs: Any = option(
        None,
        "A table of images and captions, or a folder with sidecars.",
        kind="existing",
        several=True,
    )
    unpaired_images: Any = option(
        None, "Images without captions: a folder, a list or a table.", kind="existing", several=True
    )
    unpaired_captions: Any = option(
        None,
        "Text in your style, without images: a caption on each line, or a table.",
        kind="existing",
        several=True,
    )
    valid: Any = option(
        None, "Captioned images to validate on, which are never learned.", kind="existing"
    )
    test: Any = option(None, "Captioned images for the final score.", kind="existing")
    encoder: str | None = option(
        None, f"The model that turns images into features.  [default: {DEFAULT_ENCODER}]"
    )
    drop_captions: bool = switch("Go on without the captions of earlier inputs that these lack.")
    strict: bool = switch("Stop at any problem in the files, such as an unreadable image.")


@dataclass(frozen=True, kw_only=True)
class Teaching(Inputs, Training, Limits, NamedTutor):
    """What `learn` and `review` share."""

    confirm: Callable[[], bool] | None = None  # is asked before images are sent, and after a trial

    def fairseq_flags(self) -> Flags:
        found = super().fairseq_flags()
        if self.device == "cpu":
            found["cpu"] = True
        return found


@dataclass(frozen=True, kw_only=True)
class TutorsJob(Settings):
    tutor_images: int | None = option(
        None,
        "The tutor captions at most so many, and a student the rest. 0 only tries it.",
        kind=int,
        least=0,
        metavar="N",
    )
    tutor_requests: int | None = option(
        None,
        "How many requests the tutor gets at a time.  [default: 8]",
        kind=int,
        most=256,
        metavar="N",
    )
    student: bool = switch("Also train a small model on the tutor's captions.")
    rewrite: bool = switch("Have the tutor write its drafts again, with your corrections.")
    rewrite_false: bool = switch(
        "Have the tutor write again the drafts that the --judge finds false."
    )


@dataclass(frozen=True, kw_only=True)
class LearnSettings(Teaching, TutorsJob, NamedJudge, Replacing):
    images: Place | None = option(None, kind="folder", argument="PHOTOS")
    out: Place | None = option(None, "The project's folder.", kind="new folder")
    dry_run: bool = switch("Print the plan, and stop. Nothing is changed or sent.")
    caption_unpaired: bool = False  # also write the drafts, as the command does

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tutor and not (self.student or self.tutor_images):
            self._refuse_training()

    def _refuse_training(self) -> None:
        for name in ("recipe", "scale", "time_budget", "gpus"):
            if getattr(self, name):
                raise InputError(
                    f"{flag(name)} is for training, and a tutor alone trains nothing. Add --student"
                )
        for name in self.fairseq_flags():
            if name not in TUTORS_FLAGS:
                options = [flag(one.name) for one in fields(self) if one.metadata]
                close = get_close_matches(f"--{name}", options, 1, 0.8)
                hint = f"Did you mean {close[0]}?" if close else "fairseq-train's need --student"
                raise InputError(f"there is no option --{name}. {hint}")


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(Teaching):
    folder: Place = option(REQUIRED, kind="folder", argument="FOLDER")
    out: Place | None = option(None, "The project.  [default: FOLDER.fsic]", kind="new folder")
    port: int | None = option(
        None, "By default the project's last one, or any free one.", kind=int, least=0, most=65535
    )
    browser: bool = switch("Open the page.", True)


@dataclass(frozen=True, kw_only=True)
class CaptionSettings(Loading, Replacing, Listing):
    model: Any = option(REQUIRED, kind="model", argument="MODEL")
    images: Any = option(REQUIRED, kind="existing", several=True, argument="IMAGES...")
    nbest: int = option(1, "Captions for each image.", kind=int)
    out: Place | None = option(None, "Write a .csv, .json or .jsonl file.", kind="new file")
    sidecar: bool = switch("Write x.txt beside each x.jpg that has none.")
    sidecar_suffix: str = option(".txt", "The kind of file that --sidecar writes.", kind=SIDECARS)
    images_in: Place | None = option(
        None, "The folder that a table's names start from.", kind="folder", flag="--images"
    )
    only_new: bool = False  # pass over the images that have a sidecar
    distributed: bool = False
    each: Callable[[Any], None] | None = None  # is called with each result as it comes


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Loading):
    model: Any = option(REQUIRED, kind="model", argument="MODEL")
    host: str = option(LOOPBACK, "Any other address needs a token.")
    port: int = option(8000, "0 is any free one.", kind=int, least=0, most=65535)
    token: str | None = option(
        None,
        "The API key that clients must give. Beyond loopback, by default a random one.",
        envvar="FSIC_TOKEN",
    )
    queue: int = option(32, "Requests that may wait.", kind=int)
    client_prompts: bool = switch("Ask what the client asks, not what the model learned.")
    allow_origin: Sequence[str] = option(
        (),
        "A site or a browser extension that may call it; may be repeated.",
        several=True,
        metavar="ORIGIN",
    )


@dataclass(frozen=True, kw_only=True)
class ModelsSettings(Settings):
    project: Place = option(REQUIRED, kind="folder", argument="PROJECT")
    use: str | int | None = option(
        None, "Make this one current, by its number or its name.", metavar="MODEL"
    )
    name: str | None = option(None, "Give the current model a name, so that PROJECT/NAME means it.")
    forget: str | int | None = option(
        None,
        "Forget this tutor, so that nothing is sent to it again. Its drafts stay.",
        metavar="MODEL",
    )


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Scoring, Decoding, Replacing, NamedJudge):
    model: Any = option(REQUIRED, kind="model", argument="RUN")
    data: Place | None = option(None, kind="model", argument="[DATA]")
    split: str | None = option(None, "By default test, if any.", kind=("train", "valid", "test"))
    out: Place | bool | None = option(None, "By default RUN/results-SPLIT.json.", kind="new file")
    baselines: bool = switch("Also score captions that need no training.", True)
    objects: Place | None = option(
        None, "Also count wrong objects, by this JSON file.", kind="file"
    )


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Decoding, Replacing):
    run: Any = option(REQUIRED, kind="model", argument="RUN")
    data: Place | None = option(None, kind="model", argument="[DATA]")
    out: Place = option("report.html", "The HTML file to write.", kind="new file")
    split: str | None = option(None, "By default test, if any.", kind=("valid", "test"))


@dataclass(frozen=True, kw_only=True)
class ScoreSettings(Reading, Scoring):
    references: Any = option(REQUIRED, "As for --pairs.", kind="existing")
    results: Place = option(
        REQUIRED, "COCO results, a catalogue, or `fsic caption`'s.", kind="file"
    )


@dataclass(frozen=True, kw_only=True)
class SuggestSettings(Decoding, Replacing):
    model: Any = option(REQUIRED, kind="model", argument="RUN")
    data: Place | None = option(None, kind="model", argument="[DATA]")
    count: int = option(50, "How many images, at most.", kind=int)
    out: Place | None = option(None, "A .html page, or a CSV file.", kind="new file")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Moved):
    run: Place = option(REQUIRED, kind="model", argument="RUN")
    out: Place = option(REQUIRED, "The model folder to write.", kind="new folder")
    onnx: bool = switch("Add the encoder and a script that needs no torch.")
    merged: bool = switch("Write a plain transformers model instead, as for vLLM.")
    gguf: bool = switch("Write the files for llama.cpp and Ollama instead.")
    with_captions: bool = switch(
        "Keep the training captions, readable, and caption exactly as the run."
    )
    data: Place | None = option(None, "The run's data set, if it has moved.", kind="folder")
    score: bool = switch("Score it, if it differs from the run.", True)


@dataclass(frozen=True, kw_only=True)
class PrepareSettings(Inputs):
    out: Place = option(REQUIRED, "The data set to write.", kind="new folder")
    images: Place | None = option(None, "The folder that file names start from.", kind="existing")
    paired_fraction: float | None = option(
        None,
        "Keep this share of the pairs, drawn as in the paper, and unpair the rest.",
        kind=float,
        most=1,
    )
    grid: int = option(
        0,
        "Keep N x N regions of each image, for attention; 0 keeps one vector.",
        kind=int,
        least=0,
        most=32,
    )
    crop: bool = switch("Take the central square instead of squashing.")
    features: Place | None = option(
        None, "Image features, or an earlier data set.", kind="existing"
    )
    text_features: Place | None = option(
        None, "Embeddings of the training captions.", kind="existing"
    )
    vocabulary: str = option("sentencepiece", "The paper's is words.", kind=VOCABULARIES)
    vocabulary_size: int = option(4000, "The most pieces that sentencepiece may have.", kind=int)
    min_count: int = option(6, "How often a word must occur, with --vocabulary words.", kind=int)
    max_tokens: int | None = option(None, "Cut longer captions. By default none is cut.", kind=int)
    max_corpus: int = option(
        50_000,
        "Unpaired captions to embed and keep, those most like your data; 0 is all.",
        kind=int,
        least=0,
    )
    shard: Any = option(None, "Only extract the I-th of N shares of the features.", metavar="I/N")
    distributed: bool = False
    caches: Sequence[Path] = ()  # a project's, in which each image's features are kept


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Training):
    data: Place = option(REQUIRED, kind="folder", argument="DATA")
    save_dir: Place = option(REQUIRED, "The run's folder.", kind="new folder")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Replacing, Recipe):
    data: Place = option(REQUIRED, kind="model", argument="DATA")
    out: Place = option(REQUIRED, "For the runs and the results.", kind="new folder")
    variants: str | Sequence[str] = option(
        "pairs,all",
        f"The others are compared with the first. Choose from {', '.join(VARIANTS)} and "
        "FLAG=VALUE; / joins them.",
    )
    recipes: str | Sequence[str] = option("", "Compare these instead, such as pretrained,aligned.")
    seeds: int = option(3, "Runs of each variant.", kind=int)
    split: str | None = option(None, "By default test, if any.", kind=("valid", "test"))
    jobs: int = option(1, "Runs at the same time.", kind=int)
    branch_after: int | None = option(
        None,
        "Train so many updates on the pairs alone, once a seed. Each variant continues from that.",
        kind=int,
    )
