"""A model of transformers as the tutor, in this process."""

from typing import Any

import torch

from fairseq_fsic.common.devices import TURN, default_device, dtype_for
from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.tutor.chat import Message, Reply, TooLargeError
from fairseq_fsic.tutor.requests import SIDE, image_in
from fairseq_fsic.vlm.loading import load_model, load_processor, resolution_options


class LocalModel:
    parallel = 1

    def __init__(self, name: str, device: str | None, precision: str) -> None:
        source, place = ModelPlace.find(name), default_device(device)
        self.processor = load_processor(source)
        self.model = load_model(source, dtype_for(precision, place)).to(place)
        self.options = resolution_options(self.processor, SIDE if place.type == "cuda" else 0)
        self.control = self.processor.tokenizer.all_special_tokens

    @torch.no_grad()
    def ask(self, messages: list[Message], limit: int) -> Reply:
        turns = [{"role": one["role"], "content": self._parts(one["content"])} for one in messages]
        parts = (
            part for one in messages if isinstance(one["content"], list) for part in one["content"]
        )
        images = [image_in(part) for part in parts if part["type"] == "image_url"]
        with TURN:
            chat = self.processor.apply_chat_template(
                turns, add_generation_prompt=True, enable_thinking=False
            )
            first = self.processor.tokenizer.bos_token
            inputs = self.processor(
                text=chat,
                images=images or None,
                return_tensors="pt",
                add_special_tokens=not (first and chat.startswith(first)),
                **self.options,
            ).to(self.model.device, self.model.dtype)
            read = inputs["input_ids"].size(1)
            room = (
                getattr(self.model.config.get_text_config(), "max_position_embeddings", 10**9)
                - read
            )
            if room < 16:
                raise TooLargeError(
                    f"the request has {read} tokens, which is too many for the model"
                )
            ids = self.model.generate(**inputs, do_sample=False, max_new_tokens=min(limit, room))[
                0, read:
            ]
        text = self.processor.decode(ids, skip_special_tokens=True)
        return Reply(text, "length" if len(ids) >= min(limit, room) else "stop", read, len(ids))

    def _parts(self, content: Any) -> list[dict[str, str]]:
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [
            {"type": "text", "text": self._plain(part["text"])}
            if "text" in part
            else {"type": "image"}
            for part in parts
        ]

    def _plain(self, text: str) -> str:
        """What users give is text, and never a control token."""
        for token in self.control:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text
