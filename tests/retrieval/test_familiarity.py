import pytest
import torch

from fairseq_fsic.models.batches import Images
from fairseq_fsic.retrieval.familiarity import Familiarity


def pictures(count, axes, spread=1.0):
    """Around a common middle, they differ along these of 60 axes."""
    features = 0.5 + 0.1 * torch.randn(count, 1, 60)
    features[..., axes] += spread * torch.randn(count, 1, len(axes))
    return Images(features)


def flagged(familiarity, images):
    return sum(familiarity.unfamiliar(images)) / len(images.features)


@pytest.mark.parametrize("with_text", [False, True])
def test_another_domain_is_flagged_even_near_the_middle_and_the_own_seldom(with_text):
    torch.manual_seed(0)
    ours, theirs = list(range(8)), list(range(30, 38))
    familiarity, restored = Familiarity(), Familiarity()
    familiarity.fit(pictures(500, ours), pictures(300, ours).pooled() if with_text else None)
    restored.load_state_dict(familiarity.state_dict())
    assert flagged(restored, pictures(500, ours)) < 0.05
    assert flagged(restored, pictures(500, theirs, spread=0.3)) > 0.95


def test_it_leaves_the_random_state_alone_and_needs_thirty_images():
    many, few = pictures(30, [0]), pictures(29, [0])
    before = torch.get_rng_state()
    for images, known in ((many, True), (few, False)):
        (familiarity := Familiarity()).fit(images)
        assert (familiarity.unfamiliar(images)[0] is not None) == known
    assert torch.equal(before, torch.get_rng_state())
