"""Finding out once whether a tutor sees images, gives JSON, and keeps all of a request.

Some servers drop images or the oldest messages, and say nothing. But they count the tokens that
they keep. So a request is sent twice, the second time with a few words in place of its first image.
If that one has more tokens, the image was dropped.
"""

import logging
from dataclasses import replace
from threading import Event

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.chat import (
    DRAWN_NUMBER,
    Habits,
    Message,
    Question,
    RefusedError,
    Reply,
    TooLargeError,
    TutorError,
    control_question,
    drawing,
    image_part,
    parts_of,
    text_part,
)
from fairseq_fsic.tutor.prompt import Prompt

log = logging.getLogger(__name__)

PROBES = 2  # requests, for a server that keeps all
MOST_STRAYS = 10  # answers in a row that are not JSON, from a tutor that used to give it
UNREAD = 16  # tokens of an answer that nobody reads; some servers allow no fewer
TEST = "This is a test."
_MORE_WORDS = "It only counts how many tokens arrive."


def needs_probing(habits: Habits, prompt: Prompt) -> bool:
    """Again only on a sign of change, or if there are more examples than it was tried with."""
    if habits.offered is None or habits.strays >= MOST_STRAYS:
        return True
    return habits.shown == habits.offered < len(prompt.pictured)


def watch_tokens(habits: Habits, reply: Reply) -> None:
    """Far fewer than ever before are a sign that another model or context is behind the name."""
    if 0 < 2 * reply.tokens_in < habits.least_tokens:
        habits.offered = None
    if reply.tokens_in:
        habits.least_tokens = min(habits.least_tokens or reply.tokens_in, reply.tokens_in)


def probe(asking: Asking, prompt: Prompt, stopped: Event) -> None:
    most, replies = len(prompt.pictured), list[Reply]()
    shown, is_silent, is_checked = most, False, False
    while True:
        question = _question(prompt, replace(asking.habits, offered=most, shown=shown))
        try:
            replies.append(whole := _asked_twice(asking, question, stopped))
        except TutorError:
            raise
        except InputError as error:
            if not shown:
                raise TutorError(f"the tutor cannot be used: {error}") from None
            if not (is_checked or isinstance(error, TooLargeError | RefusedError)):
                check_sight(asking, stopped)  # or each smaller request would fail as slowly
                is_checked = True
            shown, cause = shown - 1, str(error)
            continue
        if whole.end == "stop" and _gives_json(prompt, [whole]):  # only its count is still needed
            question = question._replace(limit=UNREAD)
        lacking = _without_first_image(asking, question, stopped)
        replies.append(lacking)
        if not _has_dropped(whole, lacking):
            break
        if not is_silent and not check_sight(asking, stopped):
            break  # its counts leave images out, and so say nothing
        if not shown:
            break
        shown, is_silent, cause = shown - 1, True, "it drops what does not fit"
    if is_silent and shown > 1:
        shown -= 1  # nor would it say that the answer has no room
    habits = asking.habits
    habits.shown, habits.gives_json = shown, _gives_json(prompt, replies)
    habits.offered, habits.least_tokens, habits.strays = most, 0, 0
    habits.sees = True
    asking.remember()
    if shown < most:
        log.warning(
            "The server keeps only so much of a request (%s), so %d examples go with their images, "
            "and the others as text. Once its context is larger, --rewrite tries again.",
            cause,
            shown,
        )


def check_sight(asking: Asking, stopped: Event) -> bool:
    """It refuses a model that cannot see. False if one can, but does not count images' tokens."""
    question = control_question()
    try:
        seeing = asking.ask(question, stopped)
    except TutorError:
        raise
    except InputError as error:
        raise TutorError(f"every request fails. The last: {error}") from None
    if not 0 < seeing.tokens_in < _without_first_image(asking, question, stopped).tokens_in:
        return True
    if DRAWN_NUMBER in seeing.text:
        return False
    raise TutorError(
        f"{asking.address.name} cannot see: an image adds no tokens to its request. "
        "It must be a model that reads images"
    )


def _question(prompt: Prompt, habits: Habits) -> Question:
    """With the prefix of the real requests, which the server can then cache."""
    if habits.shown:
        image = image_part(prompt.photos / prompt.pictured[habits.shown - 1].item.name)
    else:
        image = drawing()
    question = prompt.question(image, {}, replace(habits, gives_json=True))
    return _with_words(question, TEST)


def _asked_twice(asking: Asking, question: Question, stopped: Event) -> Reply:
    """One failure that has no plain cause should not cost an example."""
    try:
        return asking.ask(question, stopped)
    except (TutorError, TooLargeError, RefusedError):
        raise
    except InputError:
        return asking.ask(question, stopped)


def _without_first_image(asking: Asking, question: Question, stopped: Event) -> Reply:
    """An empty reply if that fails."""
    messages = list(question.messages)
    first = next(i for i, message in enumerate(messages) if any(map(_is_image, parts_of(message))))
    texts = [part for part in parts_of(messages[first]) if not _is_image(part)]
    messages[first] = messages[first] | {"content": texts}
    question = _with_words(question._replace(messages=messages), _MORE_WORDS)
    try:
        return asking.ask_once(question, stopped)
    except TutorError:
        raise
    except InputError:
        return Reply("")


def _with_words(question: Question, words: str) -> Question:
    """After the last text, which no server drops."""
    *earlier, last = question.messages
    parts = list(parts_of(last))
    place = max(i for i, part in enumerate(parts) if not _is_image(part))
    parts[place] = text_part(f"{parts[place]['text']} {words}")
    return question._replace(messages=[*earlier, last | {"content": parts}])


def _is_image(part: Message) -> bool:
    return part["type"] == "image_url"


def _has_dropped(whole: Reply, lacking: Reply) -> bool:
    """Equal counts are made up, unless they are the size of a context that both were cut to."""
    if whole.tokens_in == lacking.tokens_in:
        return whole.tokens_in in (2048, 4096, 8192)
    return 0 < whole.tokens_in < lacking.tokens_in


def _gives_json(prompt: Prompt, replies: list[Reply]) -> bool:
    """Unless its answers show that it does not."""
    texts = [one.text for one in replies if one.text and one.end == "stop"]
    try:
        return not texts or any(prompt.format.read(text) is not None for text in texts)
    except RefusedError:  # which it has said in JSON
        return True
