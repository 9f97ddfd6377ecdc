"""Does llama-server write what transformers does, for an export with --gguf and --merged?

It also scores the model with the images shown as in training, and as llama.cpp shows them.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.nn import functional as F
from torchvision.transforms.functional import pil_to_tensor, to_pil_image
from transformers import AutoModelForImageTextToText, AutoProcessor

from fairseq_fsic.evaluation.measures import CIDER
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from tests.serving.servers import ask, messages
from tests.shipping.test_gguf import llama_server

TOKENS, EDGE = 10, "<fake_token_around_image>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="one that reads an image as one tile")
    parser.add_argument("captions", type=Path)
    parser.add_argument("images", type=Path)
    args = parser.parse_args()
    entries = read_captions(args.captions, ReadOptions(), Findings())
    processor = AutoProcessor.from_pretrained(args.model)
    model = AutoModelForImageTextToText.from_pretrained(args.model)
    chat = processor.apply_chat_template(messages(b""), add_generation_prompt=True)
    side, tile = model.config.vision_config.image_size, "<image>" * processor.image_seq_len

    def greedy(views: list[Image.Image]) -> Any:
        shown = f"{EDGE}<row_1_col_1>{tile}\n\n" * (len(views) - 1)
        text = chat.replace("<image>", f"{shown}{EDGE}<global-img>{tile}{EDGE}")
        ids = processor.tokenizer(text, return_tensors="pt")["input_ids"]
        pixels = processor.image_processor([views], do_resize=len(views) == 1, return_tensors="pt")
        with torch.no_grad():
            return model.generate(ids, **pixels, max_new_tokens=48)[0, ids.size(1) :]

    def spelled(ids: Any) -> str:
        return processor.decode(ids, skip_special_tokens=True).strip()

    found: dict[str, list[str]] = {"as in training": [], "as llama.cpp shows it": [], "server": []}
    same = 0
    with llama_server(args.model) as url:
        for number, entry in enumerate(entries, 1):
            file = args.images / entry.name
            image = Image.open(file).convert("RGB")
            ours = greedy(as_llama_cpp_shows(image, side))
            body = {"messages": messages(file.read_bytes()), "max_tokens": 48, "logprobs": True}
            theirs = ask(url, body)[1]["choices"][0]
            ids = [token["id"] for token in theirs["logprobs"]["content"]]
            same += spelled(ids[:TOKENS]) == spelled(ours[:TOKENS])
            texts = (spelled(greedy([image])), spelled(ours), spelled(ids))
            for captions, text in zip(found.values(), texts, strict=True):
                captions.append(text)
            print(f"{same} of {number} agree on {TOKENS} tokens: {texts}", flush=True)
    for name, captions in found.items():
        print(f"CIDEr, {name}: {CIDER(captions, [entry.captions for entry in entries])}")


def as_llama_cpp_shows(image: Image.Image, side: int) -> list[Image.Image]:
    """A tile that is padded with black, and a stretched overview. Neither is smoothed."""
    pixels = pil_to_tensor(image)[None].float()
    sizes = [min(side, math.ceil(n * side / max(image.size))) for n in image.size]
    across, down = map(cubic_weights, image.size, sizes)
    fitted = (down @ pixels @ across.T).round()
    overview = F.interpolate(pixels, (side, side), mode="bilinear", align_corners=True)
    small, whole = (to_pil_image(one[0].clamp(0, 255).byte()) for one in (fitted, overview))
    tile = Image.new("RGB", (side, side))
    tile.paste(small, ((side - small.width) // 2, (side - small.height) // 2))
    return [tile, whole]


def cubic_weights(before: int, after: int) -> torch.Tensor:
    """Each new pixel lies on the polynomial through the four old ones around it."""
    places, weights = torch.arange(after) * before / after, torch.zeros(after, before)
    for tap in (taps := range(-1, 3)):
        share = math.prod((places.frac() - other) / (tap - other) for other in taps if other != tap)
        weights[torch.arange(after), (places.long() + tap).clamp(0, before - 1)] += share
    return weights


if __name__ == "__main__":
    main()
