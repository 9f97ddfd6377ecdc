import numpy as np
import pytest
import torch

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.sample import SampleSettings, draw_sample
from fairseq_fsic.data.streams import Stream, Streams, StreamSettings
from fairseq_fsic.text.symbols import EOS


def test_a_stream_brings_every_example_before_any_again_and_in_any_order_of_asking():
    stream = Stream(np.arange(10), 4, (1, 0))
    seen = np.concatenate([stream[i] for i in range(5)])
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert list(seen[:10]) != list(seen[10:])
    assert list(Stream(np.arange(10), 4, (1, 0))[3]) == list(seen[12:16])
    assert list(Stream(np.arange(10), 4, (2, 0))[0]) != list(seen[:4])


def test_a_batch_pairs_each_image_with_its_own_captions(data):
    prepared = PreparedData(data)
    streams = Streams(prepared, StreamSettings(2, 3), 5, seed=1)
    pairs, entries = streams[7]["pairs"], prepared.split("train").entries
    for i, row in enumerate(streams.pairs[7]):
        tokens = pairs["tokens"][pairs["image"] == i].tolist()
        assert list(map(prepared.vocabulary.decode, tokens)) == entries[row].captions
        assert np.array_equal(pairs["features"][i], prepared.store.read(row))
    cut = Streams(prepared, StreamSettings(max_caption_length=3), 5, seed=1)[0]["captions"][
        "tokens"
    ]
    assert cut.shape[1] == 4 and (cut[:, 3] == EOS).all()


def test_a_stream_that_is_off_is_not_used_at_all(data):
    prepared, settings = PreparedData(data), SampleSettings(0, 0)
    assert list(Streams(prepared, settings, 2, seed=1)[0]) == ["pairs"]
    sample = draw_sample(prepared, settings)
    assert (len(sample["features"]), len(sample["tokens"])) == (12, 48)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_give_the_same_batches(data, start):
    streams = Streams(PreparedData(data), StreamSettings(2, 3), 2, seed=1)
    options = {"batch_size": None, "sampler": range(4)}
    alone = list(torch.utils.data.DataLoader(streams, **options))
    workers = torch.utils.data.DataLoader(
        streams, num_workers=1, multiprocessing_context=start, **options
    )
    torch.testing.assert_close(list(workers), alone)
