from fairseq_fsic import Captioner, prepare
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.rerank.ranker import Ranker
from fairseq_fsic.tasks.config import TaskSettings
from fairseq_fsic.tasks.datasets import ImagesToCaption
from fairseq_fsic.tasks.validation import Validation
from tests.commands import fsic


def test_validation_ranks_with_the_context(scenes, tiny_model, tmp_path, monkeypatch):
    paints = ["red", "green", "blue"]
    pairs, valid = (
        [
            {"image": f"{split}-{i}.png", "caption": f"the circle is {paint}", "paint": paint}
            for i, paint in enumerate(paints)
        ]
        for split in ("pairs", "valid")
    )
    prepare(pairs, valid=valid, images=scenes / "images", encoder="pixels", out=tmp_path / "data")
    flags = "--recipe pretrained --cpu --context paint --max-update 1 --decode-max-len 4".split()
    flags += ["--pretrained-model", tiny_model(), "--save-dir", tmp_path / "run"]
    fsic("train", tmp_path / "data", *flags)

    seen, rank = [], Ranker.__call__
    monkeypatch.setattr(Ranker, "__call__", lambda *given: seen.extend(given[3]) or rank(*given))
    captioner = Captioner.load(tmp_path / "run", "cpu")
    data = captioner.view_of(PreparedData(tmp_path / "data"))
    images = ImagesToCaption(data, "valid", data.split("valid"))
    Validation(TaskSettings(), "cider").step(captioner.model, images, images.collater([0, 1, 2]))
    assert [paint in facts for paint, facts in zip(paints, dict.fromkeys(seen), strict=True)] == [
        True
    ] * 3
