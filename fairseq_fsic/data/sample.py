"""A bounded sample of the training data, for what is fitted from it."""

from dataclasses import dataclass

import numpy as np

from fairseq_fsic.common.settings import setting
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.streams import Arrays, StreamSettings

MOST_PAIRED_CAPTIONS = 5000  # the predictor inverts a matrix of this size
MOST_IMAGE_BYTES = 2**28
LONG = 128  # tokens


@dataclass
class SampleSettings(StreamSettings):
    memory_captions: int = setting(50_000, "most unpaired captions to retrieve from", least=0)
    memory_images: int = setting(20_000, "most unpaired images to centre on or borrow", least=0)


def draw_sample(data: PreparedData, settings: SampleSettings) -> Arrays:
    """The same for every seed. A stream that is switched off gives nothing."""
    generator = np.random.default_rng(0)

    def some(rows: np.ndarray, count: int) -> np.ndarray:
        return rows if count >= len(rows) else np.sort(generator.choice(rows, count, replace=False))

    image_bytes = 2 * data.store.size * int(np.diff(data.store.offsets["images"]).max())
    room = max(1, MOST_IMAGE_BYTES // image_bytes)
    share = min(1, MOST_PAIRED_CAPTIONS / max(1, data.counts["paired_captions"]))
    images = data.split("train").rows
    images = some(images, min(room, max(1, int(share * len(images)))))
    captions, owners = data.captions_of(images)
    if settings.unpaired_image_batch_size:
        unpaired = some(data.unpaired_image_rows, min(room, settings.memory_images))
        images = np.concatenate([images, unpaired])
    if settings.unpaired_caption_batch_size:
        unpaired = some(data.unpaired_caption_rows, settings.memory_captions)
        if len(unpaired):  # one page of text would pad all the sentences to its length
            lengths = data.lengths(unpaired)
            unpaired = unpaired[lengths <= max(LONG, 2 * np.quantile(lengths, 0.99))]
        captions = np.concatenate([captions, unpaired])
    return data.store.batch(images) | {
        "tokens": data.tokens(captions, settings.max_caption_length),
        "text": data.text_features(captions) if data.has_text and len(captions) else None,
        "owners": owners,
    }
