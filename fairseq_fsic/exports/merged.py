"""The adapter folded into its base: a plain transformers model, which asks its own prompt."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from fairseq_fsic.encoders.hub import quiet_transformers
from fairseq_fsic.exports.peft_files import joined_adapter
from fairseq_fsic.models.pretrained.frozen import LORA_SCALE
from fairseq_fsic.models.pretrained.loading import load_model
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.text.symbols import EOS

# Before the model's own template. Clients send fixed prompts, and it has learned just one.
_OWN_PROMPT = """\
{%- set enable_thinking = false -%}
{%- set fsic = namespace(context="") -%}
{%- set fsic_turn = (messages | selectattr("role", "equalto", "user") | list)[-1] -%}
{%- if READS_CONTEXT and fsic_turn["content"] is not string -%}
{%- for part in fsic_turn["content"] if part["type"] == "text" and part["text"] -%}
{%- set fsic.context = fsic.context + part["text"].strip() + "\\n" -%}
{%- endfor -%}
{%- endif -%}
{%- set fsic_parts = [{"type": "image"}, {"type": "text", "text": fsic.context + PROMPT}] -%}
{%- set fsic_answer = messages[-1:] if messages[-1]["role"] == "assistant" else [] -%}
{%- set messages = [{"role": "user", "content": fsic_parts}] + fsic_answer -%}
"""
_CARD = """---
library_name: transformers
pipeline_tag: image-text-to-text
base_model: {name}
tags: [image-captioning, fairseq-fsic]
---

# A captioner

fairseq-fsic tuned its base model on few captioned images, and that model's licence applies. It can
name things that are not there, and like any trained weights, repeat text that it was trained on.

Its chat template always asks {prompt}. {text}

```python
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

processor = AutoProcessor.from_pretrained("THIS_FOLDER")
model = AutoModelForImageTextToText.from_pretrained("THIS_FOLDER")
image = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("RGB")
chat = [{{"role": "user", "content": [{{"type": "image", "image": image}}]}}]
inputs = processor.apply_chat_template(
    chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
)
ids = model.generate(**inputs)[0, inputs["input_ids"].size(1) :]
print(processor.decode(ids, skip_special_tokens=True).strip())
```
"""


@torch.no_grad()
def merged_model(
    settings: Mapping[str, Any], vocabulary: PretrainedVocabulary, stored: Mapping[str, Tensor]
) -> Any:
    """In float32, as half precision would round much of the adapter away."""
    model = load_model(vocabulary.spec.source, torch.float32)
    for layer, down, up in joined_adapter(settings, vocabulary.spec.source, stored):
        model.get_submodule(layer).weight.addmm_(up.float(), down.float(), alpha=LORA_SCALE)
    end = vocabulary.writes[EOS]
    model.generation_config = quiet_transformers().GenerationConfig(
        do_sample=False,
        max_new_tokens=settings["decode_max_len"],
        eos_token_id=end,
        pad_token_id=end,
    )
    return model


def write_merged(model: Any, vocabulary: PretrainedVocabulary, folder: Path) -> None:
    spec, processor = vocabulary.spec, deepcopy(vocabulary.processor)
    own = processor.image_processor
    processor.image_processor = type(own).from_dict(own.to_dict() | vocabulary.options)
    template = processor.chat_template
    start = _OWN_PROMPT.replace("READS_CONTEXT", str(bool(spec.columns)))
    processor.chat_template = start.replace(
        "PROMPT", json.dumps(spec.prompt, ensure_ascii=False)
    ) + (template["default"] if isinstance(template, dict) else template)
    try:
        model.save_pretrained(folder)
    except SafetensorError as error:  # it hides a full disk
        raise OSError(f"{folder.parent}: cannot write the weights: {error}") from error
    processor.save_pretrained(folder)
    text = "A message's own text is ignored."
    if spec.columns:
        text = f"A message's text is context: a line `COLUMN: VALUE` for each of {spec.context}."
    card = _CARD.format(
        name=json.dumps(spec.source.shared_name), prompt=json.dumps(spec.prompt), text=text
    )
    (folder / "README.md").write_text(card, "utf-8")
