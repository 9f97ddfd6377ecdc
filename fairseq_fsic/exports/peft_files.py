"""A trained adapter in PEFT's own format, with a model card, for plain transformers to load."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.models.pretrained.frozen import LORA_SCALE, adapted_layers
from fairseq_fsic.models.pretrained.loading import language_model_path, skeleton
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.text.symbols import EOS

_CARD = """---
library_name: peft
pipeline_tag: image-to-text
base_model: {name}
tags: [lora, image-captioning, fairseq-fsic]
---

# A captioning adapter

A LoRA adapter that fairseq-fsic trained on few captioned images. It writes in the style of those
captions, shares its base model's knowledge and biases, and can name things that are not there.
The base model's licence applies. Like any trained weights, it can repeat text that it was trained on.

`fsic caption THIS_FOLDER photo.jpg` chooses among many candidates, which scores higher than this
greedy decoding with transformers and peft.{context}

```python
from peft import PeftModel
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

name, revision = {place}, {revision!r}
processor = AutoProcessor.from_pretrained(name, revision=revision)
model = AutoModelForImageTextToText.from_pretrained(name, revision=revision)
model = PeftModel.from_pretrained(model, "THIS_FOLDER")
content = [{{"type": "image"}}, {{"type": "text", "text": {prompt!r}}}]
chat = processor.apply_chat_template([{{"role": "user", "content": content}}], add_generation_prompt=True, enable_thinking=False)
image = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("RGB")
inputs = processor(text=chat, images=[image], return_tensors="pt"{options})
output = model.generate(**inputs, do_sample=False, repetition_penalty=1.0, eos_token_id={end}, max_new_tokens={length})
ids = output[0, inputs["input_ids"].size(1) :]
print(processor.decode(ids, skip_special_tokens=True).strip())
```
"""  # noqa: E501
_CONTEXT = """ Before the prompt, put a line `COLUMN: VALUE` for
each of these that is known, in this order: {}."""


def joined_adapter(
    settings: Mapping[str, Any], source: ModelPlace, stored: Mapping[str, Tensor]
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each layer with its A and B. Several teachers become the mean of their changes."""
    members = settings["ensemble_size"]
    for i, layer in enumerate(adapted_layers(source)):
        down, up = (
            [stored[f"teachers.members.{m}.adapter.{2 * i + half}"] for m in range(members)]
            for half in (0, 1)
        )
        yield layer, torch.cat(down), torch.cat(up, 1) / members


def peft_files(
    settings: Mapping[str, Any], vocabulary: PretrainedVocabulary, stored: Mapping[str, Tensor]
) -> dict[str, bytes]:
    spec, members, weights = vocabulary.spec, settings["ensemble_size"], {}
    for layer, down, up in joined_adapter(settings, spec.source, stored):
        weights[f"base_model.model.{layer}.lora_A.weight"] = down
        weights[f"base_model.model.{layer}.lora_B.weight"] = up
    kinds = "|".join(sorted({layer.rpartition(".")[2] for layer in adapted_layers(spec.source)}))
    within = re.escape(language_model_path(skeleton(spec.source)))
    rank = members * settings["lora_rank"]
    revision = None if Path(spec.source.name).is_absolute() else spec.source.revision
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": spec.source.shared_name,
        "revision": revision,
        "r": rank,
        "lora_alpha": LORA_SCALE * rank,
        "target_modules": rf"{within}\.(.*\.)?({kinds})",
        "inference_mode": True,
    }
    options = vocabulary.options | vocabulary.text_options
    card = _CARD.format(
        name=json.dumps(spec.source.shared_name),
        place=json.dumps("BASE_FOLDER" if revision is None else spec.source.name),
        revision=revision,
        options="".join(f", {name}={value!r}" for name, value in options.items()),
        prompt=spec.prompt,
        context=_CONTEXT.format(", ".join(spec.columns)) if spec.columns else "",
        end=vocabulary.writes[EOS],
        length=settings["decode_max_len"],
    )
    return {
        "adapter_config.json": json.dumps(config, indent=1).encode(),
        "adapter_model.safetensors": save(weights, {"format": "pt"}),
        "README.md": card.encode(),
    }
