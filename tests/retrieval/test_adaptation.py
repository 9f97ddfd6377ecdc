import pytest
import torch

from fairseq_fsic.models.batches import Images
from fairseq_fsic.retrieval.adaptation import ridge_map
from fairseq_fsic.retrieval.space import unit
from fairseq_fsic.text.symbols import EOS
from tests import tiny

SCENES, SIZE = 6, 12


def test_the_map_minimises_the_error_plus_its_distance_from_the_prior():
    torch.manual_seed(0)
    captions, images = unit(torch.randn(20, 5)), unit(torch.randn(20, 5))
    matrix = ridge_map(captions, images, 3.0).requires_grad_()
    prior = sum(c @ i for c, i in zip(captions, images, strict=True)) / 20 * torch.eye(5)
    ((captions @ matrix - images).square().sum() + 3 * (matrix - prior).square().sum()).backward()
    torch.testing.assert_close(matrix.grad, torch.zeros(5, 5))


def bridge_of(confused, pairs=60):
    """An encoder that knows every scene, or whose text side mixes up the first two."""
    torch.manual_seed(0)
    scene = torch.arange(300) % SCENES
    read_as = torch.tensor([1, 0, 2, 3, 4, 5])[scene] if confused else scene
    images, text = (torch.eye(SIZE)[s] + 0.05 * torch.randn(300, SIZE) for s in (scene, read_as))
    tokens = torch.stack([4 + scene, 10 + scene, torch.full_like(scene, EOS)], 1)
    owners = torch.arange(3 * pairs) % pairs
    sample = tiny.TrainingSample(Images(images[:, None]), tokens, text, owners, torch.arange(16))
    return tiny.FittedParts(lambda: sample, "adapted"), scene


def test_the_pairs_correct_a_confused_text_side():
    fitted, scene = bridge_of(confused=True)
    assert torch.equal(scene[fitted.memory.nearest(fitted.directions, 1)[:, 0]], scene)
    assert fitted.embedder("adapted").pair_cosine > fitted.embedder("text").pair_cosine + 0.2


@pytest.mark.parametrize(("confused", "pairs"), [(False, 60), (True, 6)])
def test_it_stays_as_it_is_without_evidence(confused, pairs):
    fitted, _ = bridge_of(confused, pairs)
    assert fitted.embedder("adapted") is fitted.embedder("text")
