from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.api.subjects import data_set
from fairseq_fsic.captioners.trained import captioner_from
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.formats import is_data_set
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.encoders.loading import find_encoder
from fairseq_fsic.evaluation.evaluation import Examples, evaluate_on
from fairseq_fsic.evaluation.intervals import Interval
from fairseq_fsic.exports.folder import export_model
from fairseq_fsic.models.checkpoint import Saved, read_model
from fairseq_fsic.project.project import find_model
from fairseq_fsic.settings import Decoding, ExportSettings, command

JUDGED = 200  # validation images at most


@dataclass(frozen=True)
class Exported:
    """It stands for its folder wherever a path is taken."""

    path: Path
    differs: bool  # it may caption differently from the run
    captions: int  # training captions that can be read from it
    removed_words: int  # rare pieces of the vocabulary that it cannot write
    reads_images: bool  # its encoder is known
    measure: str = ""
    score: Interval | None = None  # on validation images, if it differs and there are any
    run_score: Interval | None = None  # the run's, on the same
    images: int = 0

    def __fspath__(self) -> str:
        return str(self.path)


@command(ExportSettings, "run", "out")
def export(settings: ExportSettings) -> Exported:
    """Write a portable model. `data` is the run's data set, by default where it was in training."""
    import_user_dir(settings.user_dir)
    given, out = Path(settings.run), Path(settings.out)
    run = find_model(given)
    saved = read_model(run, settings.pretrained_model)
    if settings.encoder and (identity := saved.interface.encoder):
        moved = replace(identity, name=find_encoder(settings.encoder, identity.revision).name)
        saved = saved._replace(interface=replace(saved.interface, encoder=moved))
    if settings.merged or settings.gguf:
        export_model(saved, settings)
        return Exported(out, True, 0, 0, True)
    data = (
        data_set(settings.data or given) if settings.data or run != given else _own_data(run, saved)
    )
    shipped = export_model(saved, settings, data)
    before, after = (len(one.interface.vocabulary.unwritten) for one in (saved, shipped))
    kept = sum(len(w) for name, w in shipped.weights.items() if name.endswith("memory.tokens"))
    lost = saved.weights.keys() - shipped.weights.keys()
    differs = after > before or any(name.endswith("memory.tokens") for name in lost)
    found = Exported(out, differs, kept, after - before, saved.interface.encoder is not None)
    if not (differs and settings.score and data and data.unseen_images):
        return found
    split = some_of(data.split("valid").without(saved.interface.learned), JUDGED)
    if len(split.entries) < 2:
        return found
    examples = Examples("valid", split.entries, data, split.rows)
    ours, theirs = (
        evaluate_on(captioner_from(one, Decoding()), examples) for one in (shipped, saved)
    )
    return replace(
        found,
        measure=ours.measure,
        score=ours.score,
        run_score=theirs.score,
        images=len(split.entries),
    )


def _own_data(run: Path, saved: Saved) -> PreparedData | None:
    """Where the checkpoint says, or beside the run if the two have moved together."""
    folder = run.resolve() if run.is_dir() else run.resolve().parent
    if not saved.data:
        return None
    for place in (saved.data, folder.parent / saved.data.name):
        with suppress(InputError):
            if is_data_set(place):
                saved.interface.require_features(data := PreparedData(place))
                return data
    return None
