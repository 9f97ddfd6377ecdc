"""A trained adapter in PEFT's own format, with a model card, for plain transformers to load."""

import json
import re

import torch
from safetensors.torch import save

from fairseq_fsic.decoders.pretrained import PretrainedSettings
from fairseq_fsic.pretrained.families import PROMPT, family_of
from fairseq_fsic.pretrained.frozen import frozen_model, lora_config
from fairseq_fsic.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.settings import read_settings
from fairseq_fsic.storage.exports import Saved

_CARD = """---
library_name: peft
pipeline_tag: image-to-text
base_model: {name}
tags: [lora, image-captioning, fairseq-fsic]
---

# A captioning adapter

A LoRA adapter that fairseq-fsic trained on few captioned images. It writes in the style of those
captions, shares its base model's knowledge and biases, and can name things that are not there.
The base model's licence applies. `model.safetensors` holds the training captions, which anyone who
has that file can read; the adapter does not need it.

`fsic caption THIS_FOLDER photo.jpg` chooses among many candidates, which scores higher than this
greedy decoding with transformers and peft:

```python
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

name, revision = {name}, {revision!r}
processor = AutoProcessor.from_pretrained(name, revision=revision{options})
model = AutoModelForImageTextToText.from_pretrained(name, revision=revision)
model = PeftModel.from_pretrained(model, "THIS_FOLDER")
content = [{{"type": "image"}}, {{"type": "text", "text": {prompt!r}}}]
chat = processor.apply_chat_template([{{"role": "user", "content": content}}], add_generation_prompt=True)
inputs = processor(text=chat, images=[Image.open("photo.jpg")], return_tensors="pt")
ids = model.generate(**inputs, max_new_tokens={length})[0, inputs["input_ids"].size(1) :]
print(processor.decode(ids, skip_special_tokens=True).strip())
```
"""  # noqa: E501


def adapter_files(saved: Saved) -> dict[str, bytes]:
    """None for other decoders. Several teachers become one adapter, the mean of their changes."""
    vocabulary = saved.interface.vocabulary
    if not isinstance(vocabulary, PretrainedVocabulary):
        return {}
    own, source = read_settings(PretrainedSettings, saved.settings), vocabulary.source
    family, members = family_of(source), saved.settings["ensemble_size"]
    weights, layers = {}, set()
    for i, name in enumerate(frozen_model(source, own.lora_rank, own.pretrained_precision).shapes):
        layer, half = name.split(".lora_")
        each = [saved.weights[f"teachers.members.{m}.adapter.{i}"] for m in range(members)]
        joined = torch.cat(each) if half[0] == "A" else torch.cat(each, 1) / members
        weights[f"base_model.model.{family.language_model}.{layer}.lora_{half[0]}.weight"] = joined
        layers.add(layer.rpartition(".")[2])
    config = lora_config(
        members * own.lora_rank,
        target_modules=rf"{re.escape(family.language_model)}\..*\.({'|'.join(sorted(layers))})",
        base_model_name_or_path=source.name,
        revision=source.revision,
        inference_mode=True,
    )
    card = _CARD.format(
        name=json.dumps(source.name),
        revision=source.revision,
        options=", do_image_splitting=False" * family.tiled,
        prompt=PROMPT,
        length=saved.settings["decode_max_len"],
    )
    return {
        "adapter_config.json": json.dumps(config.to_dict(), indent=1).encode(),
        "adapter_model.safetensors": save(weights, {"format": "pt"}),
        "README.md": card.encode(),
    }
