from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_fsic.api.arguments import Place, data_of
from fairseq_fsic.api.evaluation import captions_by_each, references_of
from fairseq_fsic.assembly.building import restore_model
from fairseq_fsic.assembly.export import write_export, write_whole
from fairseq_fsic.assembly.private import without_captions
from fairseq_fsic.assembly.saved import Saved, read_model
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.devices import default_device
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.progress import Listener, reporting_to
from fairseq_fsic.common.user_dir import import_user_dir
from fairseq_fsic.data.dataset import PreparedData, is_data_set
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.encoders.loading import find_encoder
from fairseq_fsic.metrics.intervals import Interval
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.project.project import Project, find_model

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


def export(
    run: Place,
    out: Place,
    *,
    with_captions: bool = False,
    onnx: bool = False,
    merged: bool = False,
    gguf: bool = False,
    data: Place | None = None,
    score: bool = True,
    encoder: str | None = None,
    pretrained_model: str | None = None,
    user_dir: Place | None = None,
    progress: Listener | None = None,
) -> Exported:
    """Write a portable model. `data` is the run's data set, by default where it was in training."""
    import_user_dir(user_dir)
    data = data or (run if Project.around(Path(run)) else None)
    run = find_model(Path(run))
    saved = read_model(run, pretrained_model)
    if merged or gguf:
        write_whole(saved, Path(out), onnx=onnx, merged=merged, gguf=gguf)
        return Exported(Path(out), True, 0, 0, True)
    if encoder and (identity := saved.interface.encoder):
        moved = replace(identity, name=find_encoder(encoder, identity.revision).name)
        saved = saved._replace(interface=replace(saved.interface, encoder=moved))
    prepared = data_of(data) if data else _own_data(run, saved)
    shipped = saved if with_captions else without_captions(saved, prepared)
    write_export(shipped, Path(out), onnx)

    before, after = (len(one.interface.vocabulary.unwritten) for one in (saved, shipped))
    kept = sum(len(w) for name, w in shipped.weights.items() if name.endswith("memory.tokens"))
    differs = after > before or any(
        name.endswith("memory.tokens") for name in saved.weights.keys() - shipped.weights.keys()
    )
    found = Exported(Path(out), differs, kept, after - before, saved.interface.encoder is not None)
    if not (differs and score and prepared and prepared.unseen_images):
        return found
    split = some_of(prepared.split("valid").without(saved.interface.learned), JUDGED)
    if len(split.entries) < 2:
        return found
    both = (
        Captioner(restore_model(one).to(default_device(None)), one.interface)
        for one in (shipped, saved)
    )
    with reporting_to(progress):
        captions = captions_by_each(list(both), prepared, split)
    measure = measure_for(prepared.caption_kind)
    ours, theirs = (measure(one, references_of(split)) for one in captions)
    return replace(
        found, measure=measure.name, score=ours, run_score=theirs, images=len(split.entries)
    )


def _own_data(run: Path, saved: Saved) -> PreparedData | None:
    """Where the checkpoint says, or beside the run if the two have moved together."""
    folder = run.resolve() if run.is_dir() else run.resolve().parent
    for place in [saved.data, folder.parent / saved.data.name] if saved.data else []:
        with suppress(InputError):
            if is_data_set(place):
                saved.interface.require_features(data := PreparedData(place))
                return data
    return None
