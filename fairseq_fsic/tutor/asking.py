"""Asking so that no request is made twice, and none is larger than the server takes whole."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from PIL import Image

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.store import Store
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.answers import without_thought
from fairseq_fsic.tutor.chat import Chat, Message, Reply, Server, TooLargeError, TutorError
from fairseq_fsic.tutor.requests import EXAMPLE_SIDE, SIDE, Requests, image_part

PARALLEL = 8  # requests at a time
THINKING = 8000  # more tokens, for a model that cannot be kept from reasoning
MOST_FAILURES = 10  # in a row
LEAST_IMAGE = 10  # tokens that an image adds to a request, if the server has kept it


class Asking:
    def __init__(
        self,
        address: Address,
        store: Store | None,
        parallel: int | None = None,
        device: str | None = None,
        precision: str = "auto",
    ) -> None:
        """The answers are kept in `store`."""
        self.chat: Chat
        if address.is_url:
            self.chat = server = Server(address, parallel or PARALLEL)
            if not address.model:
                server.address = address = replace(address, model=_only_model(server))
        else:
            from fairseq_fsic.tutor.local import LocalModel

            self.chat = LocalModel(address.place, device, precision)
        self.address, self.store, self.used = address, store, Counter[str]()
        self._thinks, self._failures, self._turn = False, 0, threading.Lock()

    def ask(self, messages: list[Message], limit: int, probe: bool = False) -> Reply:
        """Only a `probe` keeps its limit, as its answer is not read."""
        key = digest_of([self.address.place, self.address.model, messages, probe])
        kept = "SELECT answer FROM answers WHERE request = ?"
        for row in self.store.query(kept, key) if self.store else ():
            return Reply(*json.loads(row["answer"]))
        thinks = self._thinks and not probe
        reply = self._sent(messages, limit + THINKING * thinks)
        if reply.end == "length" and not (thinks or probe or without_thought(reply.text)):
            self._thinks = True
            reply = self._sent(messages, limit + THINKING)
        if self.store:
            self.store.query("REPLACE INTO answers VALUES (?, ?)", key, json.dumps(reply))
        return reply

    def examples_that_fit(self, requests: Requests) -> int:
        """How many can have their image. Some servers drop what is too much, and say nothing.

        Equal examples must add equally many tokens, which the server counts.
        """
        if not (most := len(requests.pictured)):
            return 0
        example = max(
            (item for item, _ in requests.pictured), key=lambda item: len(item.caption or "")
        )
        blank, small = (
            image_part(Image.new("RGB", (s, s), "grey"), s) for s in (SIDE, EXAMPLE_SIDE)
        )
        answer = {"role": "assistant", "content": example.caption}

        def tokens(count: int, image: Message | None) -> int | None:
            turns = [requests.question(image, example.context), answer] * count
            messages = [requests.system(0), *turns, requests.question(blank, example.context)]
            try:
                return self.ask(messages, 16, probe=True).tokens_in
            except TooLargeError:
                return None
            except TutorError:
                raise
            except InputError:  # the real requests will say why
                return 0

        probes = ((most, small), (1, small), (1, None), (0, None))
        with ThreadPoolExecutor(self.chat.parallel) as pool:
            whole, one, bare, none = pool.map(lambda probe: tokens(*probe), probes)
        if one is None or bare is None or none is None or (one and one - bare < LEAST_IMAGE):
            return 0
        if not (one and whole and one > none):  # it counts nothing, or has refused so many
            return 1 if whole is None else most
        kept = (whole - none) / (one - none)
        return most if kept > most - 0.2 else max(1, int(kept + 0.2) - 1)  # with room to answer

    def seconds_each(self) -> float:
        """For a request, with others beside it. 0 if none was made."""
        return self.used["milliseconds"] / 1000 / max(1, self.used["requests"]) / self.chat.parallel

    def _sent(self, messages: list[Message], limit: int) -> Reply:
        began = time.monotonic()
        try:
            reply = self.chat.ask(messages, limit)
        except (TutorError, TooLargeError):
            raise
        except InputError as error:
            self._failures += 1
            if self._failures >= MOST_FAILURES:
                raise TutorError(
                    f"{MOST_FAILURES} requests in a row failed. The last: {error}"
                ) from None
            raise
        with self._turn:
            self._failures = 0
            self.used["milliseconds"] += round(1000 * (time.monotonic() - began))
            self.used.update(requests=1, tokens_in=reply.tokens_in, tokens_out=reply.tokens_out)
        return reply


def _only_model(server: Server) -> str:
    if len(names := server.models()) != 1:
        raise InputError(
            f"choose one of the server's models with {server.address.flag}-model: "
            + ", ".join(names[:30])
        )
    return names[0]
