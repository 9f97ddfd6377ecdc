"""A model of transformers as the tutor, in this process."""

from functools import cached_property
from threading import Event
from typing import Any

import torch

from fairseq_fsic.encoders.hub import ModelPlace
from fairseq_fsic.kernels.devices import TURN, default_device, dtype_for
from fairseq_fsic.models.pretrained.loading import load_model, load_processor, resolution_options
from fairseq_fsic.settings import Hardware
from fairseq_fsic.tutor.chat import (
    SIDE,
    Message,
    Question,
    Reply,
    TooLargeError,
    image_in,
    parts_of,
)

LEAST_ROOM = 16  # tokens for an answer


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
        is_chosen_for_us = self.hardware.precision == "auto" and self.device.type != "cpu"
        if is_chosen_for_us and dtype == torch.float32:
            dtype = torch.float16  # a large model would not fit on a Mac or an older card
        return load_model(self.source, dtype).to(self.device)

    @torch.no_grad()
    def ask(self, question: Question, stopped: Event) -> Reply:
        """Only the prompt and its examples ask it for JSON."""
        chosen: list[torch.Tensor] = []

        def record(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            chosen.append(scores[0].float().log_softmax(-1).max())
            return scores

        with TURN:
            inputs = self._inputs(question.messages)
            read, config = inputs["input_ids"].size(1), self.model.config.get_text_config()
            room = getattr(config, "max_position_embeddings", 10**9) - read
            if room < LEAST_ROOM:
                raise TooLargeError(f"the request's {read} tokens are too many for the model")
            limit = min(question.limit, room)
            ids = self.model.generate(
                **inputs, do_sample=False, max_new_tokens=limit, logits_processor=[record]
            )[0, read:]
        pieces = self.processor.batch_decode(ids[:, None], skip_special_tokens=True)
        return Reply(
            self.processor.decode(ids, skip_special_tokens=True),
            "length" if len(ids) >= limit else "stop",
            read,
            len(ids),
            tuple(zip(pieces, map(float, chosen), strict=False)),
        )

    def _inputs(self, messages: list[Message]) -> Any:
        turns = [
            {"role": message["role"], "content": list(map(self._part, parts_of(message)))}
            for message in messages
        ]
        images = [image_in(p) for one in messages for p in parts_of(one) if "image_url" in p]
        chat = self.processor.apply_chat_template(
            turns, add_generation_prompt=True, enable_thinking=False
        )
        first = self.processor.tokenizer.bos_token
        return self.processor(
            text=chat,
            images=images or None,
            return_tensors="pt",
            add_special_tokens=not (first and chat.startswith(first)),
            **self.options,
        ).to(self.model.device, self.model.dtype)

    def _part(self, part: Message) -> dict[str, str]:
        if "text" in part:
            return {"type": "text", "text": self._plain(part["text"])}
        return {"type": "image"}

    def _plain(self, text: str) -> str:
        """What users give is text, and never a control token."""
        for token in self.control:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text
