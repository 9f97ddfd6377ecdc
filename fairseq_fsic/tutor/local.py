"""A model of transformers as the tutor, in this process."""

from functools import cached_property
from threading import Event
from typing import Any

import torch

from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.kernels.devices import TURN, default_device, dtype_for
from fairseq_fsic.models.pretrained.loading import load_model, load_processor, resolution_options
from fairseq_fsic.settings import Hardware
from fairseq_fsic.tutor.chat import Question, Reply, TooLargeError
from fairseq_fsic.tutor.prompt import SIDE, image_in


class LocalModel:
    parallel = 1

    def __init__(self, name: str, hardware: Hardware) -> None:
        self.source, self.hardware = ModelPlace.find(name), hardware
        self.processor, self.device = load_processor(self.source), default_device(hardware.device)
        self.options = resolution_options(self.processor, SIDE if self.device.type == "cuda" else 0)
        self.control = self.processor.tokenizer.all_special_tokens

    @cached_property
    def model(self) -> Any:
        dtype = dtype_for(self.hardware.precision, self.device)
        if (
            self.hardware.precision == "auto"
            and self.device.type != "cpu"
            and dtype == torch.float32
        ):
            dtype = torch.float16  # a large model would not fit on a Mac or an older card
        return load_model(self.source, dtype).to(self.device)

    @torch.no_grad()
    def ask(self, question: Question, stopped: Event) -> Reply:
        messages, limit, _ = question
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
