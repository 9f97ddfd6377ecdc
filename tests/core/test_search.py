from dataclasses import replace

import pytest
import torch

from fairseq_fsic.models.search import LOOK_EVERY, Search, search
from fairseq_fsic.models.uncertainty import member_agreement, most_covering
from fairseq_fsic.rerank.processors import Avoids, EndsWord
from fairseq_fsic.text.symbols import BOS, EOS, UNK
from tests import oracle, tiny


def assert_same(found, image, wanted):
    kept = found.scores[image].isfinite()
    assert list(map(oracle.unpad, found.tokens[image][kept])) == [tokens for _, tokens in wanted]
    assert found.scores[image][kept].tolist() == pytest.approx([score for score, _ in wanted])


@pytest.mark.parametrize("lenpen", [0.0, 1.0])
@pytest.mark.parametrize("arch", ["fsic_nic", "fsic_transformer"])
def test_a_beam_that_holds_every_prefix_equals_brute_force(arch, lenpen):
    model, images = tiny.model(arch, vocabulary=7), tiny.images(2)
    found = search(model.ensemble(), images, Search(beam=45, max_len=3, lenpen=lenpen))
    for i, image in enumerate(oracle.each_image(images)):
        assert_same(found, i, oracle.brute_force(list(model.teachers), image, 7, 3, lenpen))


@pytest.mark.parametrize(("seed", "beam"), [(0, 1), (1, 2), (2, 3), (3, 4)])
@pytest.mark.parametrize("lenpen", [0.0, 1.0, 2.0, -0.5])
@pytest.mark.parametrize(("stride", "block"), [(1, 32), (3, 2), (1, 3)])
def test_the_shortcuts_change_nothing(seed, beam, lenpen, stride, block, monkeypatch):
    monkeypatch.setitem(LOOK_EVERY, "cpu", stride)
    monkeypatch.setattr("fairseq_fsic.models.search.BLOCK", block)
    model, images = tiny.model("fsic_att2in2", seed=seed, ensemble_size=2), tiny.images(6)
    found = search(model.ensemble(), images, Search(beam=beam, max_len=7, lenpen=lenpen))
    for i, image in enumerate(oracle.each_image(images)):
        assert_same(
            found, i, oracle.beam_search(list(model.teachers), image, beam, 7, lenpen=lenpen)
        )


@pytest.mark.parametrize("sampling", [False, True])
def test_special_tokens_lengths_and_repeats(sampling):
    model = tiny.model(vocabulary=12)
    for teacher in model.teachers:
        teacher.output.bias[[BOS, UNK, 5]] += 10
    options = Search(beam=4, min_len=4, max_len=6, no_repeat_ngram=2, sampling=sampling)
    for caption in map(
        oracle.unpad, search(model.ensemble(), tiny.images(5), options)[0].flatten(0, 1)
    ):
        *words, end = caption
        pairs = [tuple(words[i : i + 2]) for i in range(len(words) - 1)]
        assert end == EOS and min(words) > UNK and 4 <= len(words) <= 6
        assert len(set(pairs)) == len(pairs)


def test_samples_follow_the_ensemble_within_top_k_and_top_p():
    model, images = tiny.model(), tiny.images(1)
    row = oracle.ensemble_log_probs(list(model.teachers), oracle.each_image(images)[0], [EOS])[0]
    wanted = row[UNK + 1 :].softmax(0)

    def shares(**limits):
        found = search(model.ensemble(), images, Search(4000, 1, sampling=True, **limits))
        return torch.bincount(found.tokens[0, :, 0], minlength=tiny.VOCABULARY)[UNK + 1 :] / 4000

    assert shares().tolist() == pytest.approx(wanted.tolist(), abs=0.03)
    best = wanted.topk(2)
    for limits in ({"top_k": 2}, {"top_p": float(best.values[0]) + 0.01}):
        assert set(shares(**limits).nonzero()[:, 0].tolist()) == set(best.indices.tolist())


def test_member_agreement_is_the_mean_shared_probability():
    model, images, tokens = tiny.model(), tiny.images(2), tiny.captions(4).view(2, 2, -1)
    found = member_agreement(model.members(), images, tokens)
    for i, image in enumerate(oracle.each_image(images)):
        for k, caption in enumerate(map(oracle.unpad, tokens[i])):
            rows = [torch.stack(oracle.log_probs(t, image, caption)) for t in model.teachers]
            torch.testing.assert_close(found[i, k], torch.stack(rows).exp().amin(0).sum(1).mean())


def test_suggestions_go_to_the_largest_groups_that_have_no_caption():
    groups = torch.tensor([0] * 9 + [1] * 5 + [2] * 3 + [3])
    chosen = most_covering(torch.eye(4)[groups], torch.eye(4)[:1], 4)
    assert groups[chosen].tolist()[:3] == [1, 2, 3]
    assert len(set(chosen)) == 4


@pytest.mark.parametrize("sampling", [False, True])
def test_a_search_keeps_to_each_images_opening_and_its_avoided_tokens(sampling):
    rules = (Avoids(((4,), (6, 8))), EndsWord((7,), (5, 6, 7)))
    openings = ((5, 6, 5), (), (7,))
    options = Search(beam=6, max_len=8, sampling=sampling, processors=rules, openings=openings)
    found = search(tiny.model().ensemble(), tiny.images(3), options)
    for opening, own in zip(("565", "", "7"), found.tokens, strict=True):
        for tokens in map(oracle.unpad, own):
            text = "".join(map(str, tokens))
            assert text.startswith(opening) and "4" not in text and "68" not in text
            assert not text.startswith(("75", "76", "77"))


@pytest.mark.parametrize("sampling", [False, True])
def test_images_with_other_openings_get_together_what_they_get_alone(sampling):
    ensemble, images, openings = tiny.model().ensemble(), tiny.images(3), ((5, 6, 5), (), (7,))
    options = Search(beam=3, max_len=8, sampling=sampling, seed=0, openings=openings)
    together = search(ensemble, images, options)
    for i, opening in enumerate(openings):
        own = slice(i, i + 1)
        alone = search(ensemble, images.select(own), replace(options, openings=(opening,)))
        torch.testing.assert_close(alone, together.rows(own))
