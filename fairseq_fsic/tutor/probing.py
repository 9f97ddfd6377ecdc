"""Finding out once whether a tutor sees images, gives JSON, and keeps all of a request.

Some servers drop images or whole examples, and say nothing. But they count the tokens that they keep.
"""

import logging
from dataclasses import replace

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.chat import Message, Question, Reply, TooLargeError, TutorError
from fairseq_fsic.tutor.prompt import Prompt, image_part
from fairseq_fsic.tutor.records import object_in

log = logging.getLogger(__name__)

PROBES = 4  # requests, at most
LEAST_IMAGE = 10  # tokens that an image adds to a request, if the server has kept it
LEAST_ANSWER = 16  # tokens of an answer that nobody reads


def needs_probing(asking: Asking, prompt: Prompt) -> bool:
    """Again only if there are more examples to show than it is known to take."""
    habits = asking.habits
    return habits.offered is None or habits.shown == habits.offered < len(prompt.pictured)


def probe(asking: Asking, prompt: Prompt, image: Message) -> None:
    """`image` is one that is to be sent anyway, in case there are no examples."""
    habits, most, replies = asking.habits, len(prompt.pictured), list[Reply]()
    if most:
        image = image_part(prompt.photos / prompt.pictured[-1][0].name)
    habits.offered, habits.gives_json = None, True
    bare = prompt.question(image, {}, replace(habits, shown=0))

    def tokens(question: Question, is_read: bool = False) -> int | None:
        """None if it is too large, and 0 if the server does not say."""
        try:
            reply = (
                asking.ask(question)
                if is_read
                else asking.count(question._replace(limit=LEAST_ANSWER))
            )
        except TooLargeError:
            return None
        except TutorError:
            raise
        except InputError:  # the real requests will say why
            return 0
        replies.extend([reply] if is_read and reply.end == "stop" and reply.text else [])
        return reply.tokens_in

    def with_messages(*messages: Message) -> Question:
        return bare._replace(messages=list(messages))

    system, last = bare.messages
    blind = last | {"content": last["content"][:-1]}
    whole = tokens(prompt.question(image, {}, replace(habits, shown=most)), is_read=True)
    seeing = tokens(bare, is_read=True) if most else whole
    unseeing = tokens(with_messages(system, blind))
    if seeing and unseeing and seeing - unseeing < LEAST_IMAGE:
        # Unless the counts mean nothing, which a longer text shows.
        longer = tokens(
            with_messages(system | {"content": system["content"] + " Thank you." * 20}, blind)
        )
        if longer and longer > unseeing + LEAST_IMAGE:
            raise TutorError(
                f"{asking.address.name} cannot see: an image adds no tokens to its request. "
                "It must be a model that reads images"
            )
        shown = most if whole is not None else 0
    elif not most or seeing is None:
        shown = 0
    else:
        shown = _examples_kept(
            most, whole, seeing, tokens(prompt.question(image, {}, replace(habits, shown=1)))
        )
    habits.offered, habits.shown = most, shown
    habits.gives_json = not replies or any(object_in(one.text) is not None for one in replies)
    asking.remember()
    if shown < most:
        log.warning(
            "The server keeps only so much of a request, so %d examples go with their images, and "
            "the others as text. Once its context is larger, --rewrite tries again.",
            shown,
        )


def _examples_kept(most: int, whole: int | None, none: int, one: int | None) -> int:
    """From the tokens of the requests with all the examples' images, with none and with one."""
    if one is None or (one and none and one - none < LEAST_IMAGE):
        return 0
    if whole is None:
        return max(1, most // 2)  # a request that is still too large lowers it further
    if not (whole and one and none):
        return most
    kept = (whole - none) / (one - none)
    # Images differ in size, so only a clear lack counts. What is left needs room for the answer.
    return most if kept > most - 0.7 else max(1, round(kept) - 1)
