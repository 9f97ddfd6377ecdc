import json
import shutil
from pathlib import Path

import pytest
import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.criterions.term import draw_student
from fairseq_fsic.models.batches import Batch, Images
from fairseq_fsic.models.caption_model import CaptionModel, ModelSettings
from fairseq_fsic.models.pretrained.spec import PretrainedSettings
from fairseq_fsic.models.pretrained.vocabulary import vocabulary_of
from fairseq_fsic.models.registry import architecture
from fairseq_fsic.testing import check_decoder
from fairseq_fsic.text.symbols import EOS
from tests import oracle, tiny


def members(folder, count):
    torch.manual_seed(0)
    values = {"pretrained_model": folder, "pretrained_precision": "float32", "lora_rank": 2}
    students = [architecture("fsic_pretrained").build(values, 0, 0) for _ in range(count)]
    model = CaptionModel(students, ModelSettings(decode_max_len=3), 16)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_it_keeps_the_promises_of_a_decoder(tiny_model, family):
    check_decoder("fsic_pretrained", pretrained_model=tiny_model(family))


def test_all_three_streams_equal_algorithm_1(tiny_model):
    model, images = members(tiny_model(), 2), [Images(torch.randn(2, 4, 16)) for _ in range(2)]
    batch = Batch(images[0], tiny.captions(3), torch.tensor([0, 0, 1]), images[1], tiny.captions(2))
    ours = tiny.objective(pseudo_beam=2, inner_steps=2, inner_lr=0.1, lambda_ramp_updates=0)
    torch.manual_seed(1)
    loss, terms = ours.forward(model, batch, 0)
    torch.manual_seed(1)
    wanted, wanted_terms = oracle.update_loss(
        *(list(model.students), list(model.teachers), batch, ours.terms[0].settings),
        *(draw_student(0, 0, 2), torch.randn(2, 4, 16), 1, 3),
    )
    torch.testing.assert_close(terms, wanted_terms, rtol=1e-4, atol=1e-5, check_dtype=False)
    gradients = (torch.autograd.grad(one, [*model.students.parameters()]) for one in (loss, wanted))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_members_hold_only_adapters_and_share_one_model(tiny_model):
    model = members(tiny_model(), 3)
    assert len({id(member.backend.frozen) for member in (*model.students, *model.teachers)}) == 1
    weights = [name for name in model.state_dict() if name.startswith(("students", "teachers"))]
    assert all(".adapter." in name for name in weights) and len(weights) == 6 * 2 * 7 * 2


def test_text_survives_the_tokeniser_and_never_becomes_a_control_token(tiny_model):
    vocabulary = vocabulary_of(PretrainedSettings(pretrained_model=tiny_model()).spec)
    for text in ("A red circle.", "猫 Käfer", "an <end> and an <image>", "One.\n\n- Two"):
        ids = vocabulary.encode(text)
        assert min(ids) > EOS + 1 and vocabulary.decode([*ids, EOS]) == text


@pytest.mark.parametrize(
    ("kind", "message"), [("florence2", "must be decoder-only"), ("bert", "no image-text model")]
)
def test_another_kind_of_model_is_refused(tiny_model, tmp_path, kind, message):
    config = Path(shutil.copy(Path(tiny_model(), "config.json"), tmp_path))
    config.write_text(json.dumps({"model_type": kind}))
    with pytest.raises(InputError, match=message):
        members(str(tmp_path), 1)
