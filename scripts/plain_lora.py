"""The rival: LoRA on the pairs and greedy decoding, with transformers and peft at their defaults.

It prints the scores on a split, and the seconds that training and captioning took. Each image is
one tile, and goes through the vision tower once. A CPU without bf16 gets float32, as the default
would be many times slower there.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForImageTextToText, AutoProcessor

from fairseq_fsic.common.entries import Entry
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.evaluation.scores import score
from fairseq_fsic.kernels.devices import fastest_dtype
from fairseq_fsic.models.checkpoint import read_stored
from fairseq_fsic.models.pretrained.spec import DEFAULT_MODEL, PretrainedSettings
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary, vocabulary_of
from fairseq_fsic.readers.folders import list_images

PASSES, IMAGES_A_STEP, RATE, BATCH = 3, 2, 5e-4, 16


class Rival:
    def __init__(self, vocabulary: PretrainedVocabulary, adapter: Path | None = None) -> None:
        self.processor = AutoProcessor.from_pretrained(DEFAULT_MODEL, do_image_splitting=False)
        config = LoraConfig(r=8, lora_alpha=16, target_modules=r".*text_model.*_proj")
        dtype = fastest_dtype(torch.device("cpu"))
        base = AutoModelForImageTextToText.from_pretrained(DEFAULT_MODEL, dtype=dtype)
        self.model: Any = (
            PeftModel.from_pretrained(base, adapter) if adapter else get_peft_model(base, config)
        )
        self.vocabulary, self.longest = vocabulary, 32
        self.prompts: Callable[[str], Tensor] = cache(self._prompt)
        self.features: Callable[[str], Tensor] = cache(self._features)

    def _prompt(self, question: str) -> Tensor:
        return self.vocabulary.inputs(Image.new("RGB", (64, 64)), question)["input_ids"][0]

    def prompt(self, entry: Entry) -> Tensor:
        return self.prompts(self.vocabulary.question(entry.context))

    @torch.no_grad()
    def _features(self, path: str) -> Tensor:
        pixels = self.processor.image_processor([Image.open(path)], return_tensors="pt")
        return self.model.get_image_features(pixels["pixel_values"]).pooler_output[0]

    def embed(self, ids: Tensor, entries: list[Entry]) -> Tensor:
        embedded = self.model.get_input_embeddings()(ids)
        features = torch.cat([self.features(str(e.path)) for e in entries])
        embedded[ids == self.model.config.image_token_id] = features.to(embedded.dtype)
        return embedded

    def allow_lengths(self, pairs: list[Entry]) -> None:
        spelled = self.vocabulary.encode_all([text for entry in pairs for text in entry.captions])
        self.longest = max(self.longest, 1 + max(map(len, spelled)))

    def train(self, pairs: list[Entry], seed: int) -> None:
        order = [
            e for i in range(PASSES) for e in random.Random(seed + i / 10).sample(pairs, len(pairs))
        ]
        steps = [order[i : i + IMAGES_A_STEP] for i in range(0, len(order), IMAGES_A_STEP)]
        optimizer = torch.optim.AdamW([p for p in self.model.parameters() if p.requires_grad], RATE)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(steps))
        tokenizer, end = self.processor.tokenizer, self.model.generation_config.eos_token_id
        for entries in steps:
            owners, texts = zip(*((e, text) for e in entries for text in e.captions), strict=True)
            answers = [
                torch.tensor([*tokenizer.encode(f" {text}", add_special_tokens=False), end])
                for text in texts
            ]
            rows = list(zip(map(self.prompt, owners), answers, strict=True))
            embedded = self.embed(pad_sequence(list(map(torch.cat, rows)), True), list(owners))
            labels = pad_sequence([F.pad(a, (len(p), 0), value=-100) for p, a in rows], True, -100)
            self.model(inputs_embeds=embedded, labels=labels).loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()

    @torch.no_grad()
    def caption(self, entries: list[Entry]) -> list[str]:
        captions = []
        for some in (entries[i : i + BATCH] for i in range(0, len(entries), BATCH)):
            prompts = pad_sequence(list(map(self.prompt, some)), True, -1, "left")
            ids = self.model.generate(
                inputs_embeds=self.embed(prompts.clamp_min(0), some),
                attention_mask=prompts >= 0,
                max_new_tokens=self.longest,
            )
            captions += self.processor.batch_decode(ids, skip_special_tokens=True)
        return [caption.strip() for caption in captions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=PreparedData)
    parser.add_argument("--split", default="test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="caption these images instead, with no scores")
    parser.add_argument("--adapter", type=Path, help="an export, to caption without training")
    parser.add_argument("--prompt", default=PretrainedSettings.prompt)
    parser.add_argument("--context", default="", help="columns to put before the prompt")
    parser.add_argument("--out", type=Path, help="write the captions, as JSON")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    prompt = read_stored(args.adapter).settings["prompt"] if args.adapter else args.prompt
    vocabulary = vocabulary_of(PretrainedSettings(prompt=prompt, context=args.context).spec)
    rival = Rival(vocabulary, args.adapter)
    if args.folder:
        entries = [Entry(file.name, file.name, path=str(file)) for file in list_images(args.folder)]
    else:
        entries = args.data.split(args.split).entries
    pairs, start = args.data.split("train").entries, time.perf_counter()
    rival.allow_lengths(pairs)
    if not args.adapter:
        rival.train(pairs, args.seed)
    trained = time.perf_counter()
    captions = rival.caption(entries)
    times = {"training_s": trained - start, "captioning_s": time.perf_counter() - trained}
    if args.out:
        args.out.write_text(json.dumps(captions))
    scores = {} if args.folder else score(captions, [entry.captions for entry in entries])
    print(json.dumps(scores | times))


if __name__ == "__main__":
    main()
