import torch

from fairseq_fsic.criterions.term import draw_student
from scripts import reproduce_paper
from scripts.plain_update import plain_loss
from tests import tiny
from tests.commands import TINY
from tests.host.test_how_to import write_karpathy


def test_the_benchmarks_plain_version_computes_our_loss():
    model, batch = tiny.model(), tiny.batch()
    batch = batch._replace(
        paired_images=tiny.Images(batch.paired_images.features),
        images=tiny.Images(batch.images.features),
    )
    for teacher in model.teachers:
        teacher.output.bias[tiny.EOS] -= 20  # the two searches differ in how captions end early
    objective = tiny.objective(pseudo_beam=3, inner_steps=4, lambda_ramp_updates=0)
    settings = objective.terms[0].settings
    torch.manual_seed(1)
    ours, _ = objective.forward(model, batch, 0)
    torch.manual_seed(1)
    torch.testing.assert_close(plain_loss(model, batch, settings, draw_student(0, 0, 3)), ours)


def test_the_papers_tables_from_a_karpathy_file(data, scenes, tmp_path, capsys):
    write_karpathy(data, scenes, tmp_path)
    command = ["--encoder", "pixels", *TINY, "--ensemble-size", 3]
    command += ["--karpathy", tmp_path / "dataset_coco.json", "--images", tmp_path / "coco"]
    command += ["--out", tmp_path / "out"]
    command += "--only members --only ranks --only table2 --recipe paper-small".split()
    reproduce_paper.main(list(map(str, command)), standalone_mode=False)
    printed = capsys.readouterr().out
    assert "| Two members | " in printed and "(57.6) |" in printed
    assert "needs --corpus" in (tmp_path / "out" / "table2.md").read_text()
