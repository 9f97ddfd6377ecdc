"""The adapter for fairseq's own decoders."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fairseq_fsic.models.incremental import FairseqDecoder
from fairseq_fsic.models.search import Search, search
from fairseq_fsic.testing import check_decoder
from tests import oracle, tiny
from tests.commands import TINY, fsic, generate


@pytest.mark.parametrize("arch", tiny.FAIRSEQS)
@torch.no_grad()
def test_a_late_step_costs_about_as_much_as_an_early_one(arch):
    decoder = tiny.model(arch, dtype=torch.float32, width=64).student(0).eval()
    state, costs = decoder.begin(tiny.images(2, torch.float32)), []
    for _ in range(20):
        with FlopCounterMode(display=False) as counter:
            _, state = decoder(torch.full((2, 1), 5), state)
        costs.append(counter.get_total_flops())
    assert 0 < costs[-1] < 1.1 * costs[1]  # reading the prefix again would cost ten times as much


@pytest.mark.parametrize("arch", tiny.FAIRSEQS)
@pytest.mark.parametrize("seed", range(3))
def test_the_cache_follows_the_beams(arch, seed):
    model, images = tiny.model(arch, seed=seed, ensemble_size=1), tiny.images(4)
    found = search(model.ensemble(), images, Search(beam=3, max_len=6))
    for i, image in enumerate(oracle.each_image(images)):
        _, captions = zip(*oracle.beam_search(list(model.teachers), image, 3, 6), strict=True)
        assert list(map(oracle.unpad, found.tokens[i])) == list(captions)


def test_any_incremental_decoder_can_be_wrapped_as_it_is():
    inner = tiny.model("fsic_fairseq_transformer", dtype=torch.float32).student(0).decoder
    check_decoder(FairseqDecoder(inner, 10, 8), tiny.VOCABULARY, 10)


@pytest.mark.parametrize("arch", tiny.FAIRSEQS)
def test_they_train_and_generate(arch, data, tmp_path):
    fsic("train", data, "--recipe", "paper-cpu", "--arch", arch, "--save-dir", tmp_path, *TINY)
    assert len(generate(data, tmp_path / "checkpoint_best.pt")) == 9
