"""A job finishes, whatever the server does. Mocks stand for what real ones do."""

import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from fairseq_fsic.project.project import Project
from fairseq_fsic.settings import Hardware
from fairseq_fsic.tutor import server
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.chat import TutorError, control_question
from tests.commands import fsic, refused
from tests.serving.servers import until
from tests.tutor.mock import (
    IMAGE_TOKENS,
    caption_for,
    error,
    images_in,
    raw,
    record,
    reply,
    tokens_of,
    tutor_server,
    usual,
)
from tests.tutor.shop import (
    LEARN,
    OPEN,
    answering,
    drafts,
    number_of,
    real,
    remarks,
    whole_text,
    write_pairs,
)

pytestmark = pytest.mark.usefixtures("shop")
seen = Counter()


def drops_the_oldest(body):
    """As Ollama does, here with room for three images."""
    kept = body["messages"]
    while tokens_of(kept) > 1900:
        kept = kept[:1] + kept[2:]
    return reply(body, caption_for(body), tokens=tokens_of(kept))


def reads_one_image(body):
    extra = IMAGE_TOKENS * len(images_in(body)[1:])
    return reply(body, caption_for(body), tokens=tokens_of(body["messages"]) - extra)


def refuses_two_images(body):
    if images_in(body)[1:]:
        return error(400, "At most 1 image(s) may be provided in one request.")
    return usual(body)


def counts_nothing(body):
    return 200, usual(body)[1] | {"usage": None}


def counts_in_strings(body):
    return 200, usual(body)[1] | {"usage": {"prompt_tokens": "many", "completion_tokens": "7"}}


def refuses_options(body):
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    wrong = [name for name in ("temperature", "reasoning_effort", "logprobs") if name in body]
    return error(400, f"Unsupported value: '{wrong[0]}'") if wrong else usual(body)


def refuses_a_schema_and_does_not_say_so(body):
    return error(400, "Bad request") if "response_format" in body else usual(body)


def always_thinks(body):
    return raw(body, "", "length", reasoning="Hm.") if body["max_tokens"] < 2000 else usual(body)


def thinks_until_it_is_an_error(body):
    if body["max_tokens"] < 2000:
        return error(400, "Could not finish the message because max_tokens was reached.")
    return usual(body)


def thinks_and_shows_a_few_words(body):
    return raw(body, "The image", "length") if body["max_tokens"] < 2000 else usual(body)


def thinks_aloud(body):
    return raw(
        body, f'<think>Is it {{"caption": "a cat"}}?</think>{record(body, caption_for(body))}'
    )


def thinks_with_no_opening_tag(body):
    thought = " ".join(f"Thought {i}." for i in range(200))
    if body["max_tokens"] < 2000:
        return raw(body, thought, "length")
    return raw(body, f"{thought}</think>{record(body, caption_for(body))}")


def thinks_within_a_small_context(body):
    if tokens_of(body["messages"]) + body["max_tokens"] > 8192:
        return error(400, "This model's maximum context length is 8192 tokens.")
    return always_thinks(body)


def is_busy_at_first(body):
    seen[key := json.dumps(body)] += 1
    return error({1: 429, 2: 503}[seen[key]], "Later") if seen[key] < 3 else usual(body)


def sends_a_web_page_at_first(body):
    seen[key := f"page {body}"] += 1
    return (200, b"<html>Starting</html>") if seen[key] == 1 else usual(body)


def fails_one_probe(body):
    seen["probe"] += 1
    return error(500, "Oops") if seen["probe"] <= 5 else usual(body)


def assert_all_drafted():
    assert [text[:16] for text in drafts().values()] == ["a drawing called"] * OPEN


@pytest.mark.parametrize(
    ("answer", "images"),
    [
        (drops_the_oldest, 2),
        (reads_one_image, 1),
        (refuses_two_images, 1),
        (counts_nothing, 5),
        (counts_in_strings, 5),
        (refuses_options, 5),
        (refuses_a_schema_and_does_not_say_so, 5),
        (always_thinks, 5),
        (thinks_until_it_is_an_error, 5),
        (thinks_and_shows_a_few_words, 5),
        (thinks_aloud, 5),
        (thinks_with_no_opening_tag, 5),
        (thinks_within_a_small_context, 5),
        (is_busy_at_first, 5),
        (sends_a_web_page_at_first, 5),
        (fails_one_probe, 5),
    ],
)
def test_requests_are_fitted_to_the_server(answer, images):
    with tutor_server(answer) as (flags, requests):
        printed = fsic(*LEARN, *flags).err
    assert len(images_in(requests[-1])) == images and "n" not in requests[-1]
    assert ("keeps only so much" in printed) == (images < 5)
    assert all(f"shape {i} of mine" in whole_text(requests[-1]) for i in range(9))
    assert_all_drafted()


def test_a_server_that_never_gives_json_is_found_out_once():
    with tutor_server(schemas=False) as (flags, requests):
        fsic(*LEARN, *flags)
    assert len(requests) == 10 and not any("JSON" in whole_text(body) for body in real(requests))
    assert_all_drafted()


def test_a_record_that_never_ends_is_not_taken_for_thinking():
    def endless(body):
        return raw(body, '{"caption":' + " " * body["max_tokens"], "length")

    with tutor_server(answering({9: endless})) as (flags, requests):
        fsic(*LEARN, *flags)
    assert max(body["max_tokens"] for body in requests) < 200 and "cut off" in remarks()["9.png"]
    assert requests[1]["max_tokens"] == 16  # this probe only counts tokens


def test_rewrite_finds_that_the_context_was_raised():
    servers = [drops_the_oldest]
    with tutor_server(lambda body: servers[-1](body)) as (flags, requests):
        fsic(*LEARN, *flags)
        servers.append(usual)
        fsic(*LEARN, *flags, "--rewrite")
    assert [len(images_in(body)) for body in requests[-OPEN:]] == [5] * OPEN


@pytest.mark.parametrize(
    ("model", "mark"), [("claude-x", "cache_control"), ("gpt-5.6", "prompt_cache_breakpoint")]
)
def test_the_prefix_is_marked_for_providers_that_need_that(model, mark):
    with tutor_server(models=[model]) as (flags, requests):
        fsic(*LEARN, *flags)
    notes, *own = requests[-1]["messages"][-1]["content"]
    assert mark in notes and not any(mark in part for part in own)
    assert "ends_prefix" not in json.dumps(requests)


def test_one_request_warms_the_cache_before_the_others_start(monkeypatch):
    def answer(body):
        arrived.append(len(requests))
        if len(requests) == 1:
            time.sleep(0.2)  # for any that do not wait
            arrived.append(len(requests))
        return usual(body)

    monkeypatch.setattr("fairseq_fsic.tutor.asking.WARMING", 300)
    arrived = []
    with tutor_server(answer) as (flags, requests):
        fsic(*LEARN, *flags, "--tutor-images", 0)
        requests.clear()
        arrived.clear()
        fsic(*LEARN, *flags)
    assert arrived[:2] == [1, 1] and len(requests) == OPEN


def test_one_bad_image_stops_nothing():
    bad = {
        9: lambda body: raw(body, None, refusal="No."),
        10: lambda _: error(400, "Bad image"),
        11: lambda body: raw(body, '{"caption": "a dr', "length"),
    }
    Path("photos/12.png").write_bytes(b"broken")
    with tutor_server(answering(bad)) as (flags, _):
        assert "4 images got no new caption" in fsic(*LEARN, *flags).err
    causes = {9: "refused it: No", 10: "Bad image", 11: "cut off", 12: "not an image"}
    assert [*drafts()] == ["13.png"]
    assert all(cause in remarks()[f"{number}.png"] for number, cause in causes.items())


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_series_of_failures_is_not_the_servers_while_it_answers_about_a_drawing(status):
    write_pairs(0)
    bad = dict.fromkeys(range(14), always(*error(status, "No")))
    del bad[9]  # the last by its name
    with tutor_server(answering(bad)) as (flags, _):
        fsic(*LEARN, *flags, "--tutor-requests", 1, "--context", "place")
    assert [*drafts()] == ["9.png"] and f"answered {status}: No" in remarks()["0.png"]


def test_a_failed_rewrite_says_so_and_keeps_the_drafts():
    bad = {}
    with tutor_server(answering(bad)) as (flags, _):
        fsic(*LEARN, *flags)
        bad[9] = lambda body: raw(body, '{"caption": "", "cannot": true}')
        printed = fsic(*LEARN, *flags, "--rewrite", "--prompt", "Be brief.").err
    assert "No caption for 9.png: the tutor refused it" in printed
    assert_all_drafted()


def drops_every_image(body):
    """As Ollama does for a model of text."""
    tokens = tokens_of(body["messages"]) - IMAGE_TOKENS * len(images_in(body))
    return reply(body, "a thing of some kind", tokens=tokens)


def always(*response):
    return lambda _: response


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (drops_every_image, "big cannot see"),
        (always(*error(500, "image input is not supported")), "a model that reads images"),
        (always(*error(402, "Insufficient credits")), "Insufficient credits. The account has no"),
        (always(*error(403, "Forbidden")), "Forbidden. Check that the key"),
        (always(*error(404, "model 'big' not found")), "not found. Check the model's name"),
        (always(400, [{"error": {"message": "API key not valid."}}]), "not valid. Name the var"),
        (always(200, {"error": {"message": "Daily limit", "code": 429}}), "Daily limit"),
        (always(200, b"<html>Log in</html>"), "no JSON: <html>Log in"),
        (always(200, {"choices": []}), "not in OpenAI's form"),
    ],
)
def test_a_failure_of_the_whole_job_stops_it_in_the_servers_words(answer, message):
    with tutor_server(answer) as (flags, requests):
        assert message in refused(*LEARN, *flags)
    assert not real(requests)


def test_a_model_that_stops_seeing_is_refused():
    servers = [usual]
    with tutor_server(lambda body: servers[-1](body)) as (flags, _):
        fsic(*LEARN, *flags)
        servers.append(drops_every_image)
        assert "cannot see" in refused(*LEARN, *flags, "--rewrite", "--prompt", "Be brief.")
    assert_all_drafted()


def test_a_server_needs_one_model_and_must_be_running():
    with tutor_server(models=("a", "b")) as (flags, _):
        assert "--tutor-model: a, b" in refused(*LEARN, *flags)
    with tutor_server(models=()) as (flags, _):
        assert "has no model" in refused(*LEARN, *flags)
    assert "Is the server running?" in refused(*LEARN, *flags)


def test_a_proxy_that_cannot_be_used_is_named_and_loopback_needs_none(monkeypatch):
    with tutor_server() as (flags, _):
        monkeypatch.setitem(sys.modules, "socksio", None)
        monkeypatch.setenv("ALL_PROXY", flags[1].replace("http", "socks5").removesuffix("/v1"))
        fsic(*LEARN, *flags)
        monkeypatch.setattr(server, "LOOPBACK_NAMES", ())
        assert "pip install socksio" in refused(*LEARN, *flags)


class Clock(threading.Event):
    """Its waits take no time."""

    seconds = 0

    def wait(self, timeout):
        self.seconds += timeout


def test_a_quota_for_each_minute_is_waited_for():
    def answer(body):
        spent = error(429, "Quota", **{"retry-after-ms": ""})
        return spent if clock.seconds < renewed else usual(body)

    with tutor_server(answer) as ((_, url), _):
        asking, clock, renewed = Asking(Address(url), Hardware()), Clock(), 60
        assert asking.ask(control_question(), clock).text and clock.seconds < 90
        renewed = 86400
        with pytest.raises(TutorError, match="once the quota is renewed"):
            asking.ask(control_question(), clock)


def test_a_request_has_time_for_those_in_the_queue_before_it(monkeypatch):
    together, waits, send = threading.Barrier(OPEN), [], server.Server._response

    def recorded(self, path, body, patience):
        waits.append(patience)
        return send(self, path, body, patience)

    def queued(body):
        together.wait(60)
        return usual(body)

    monkeypatch.setattr(server, "LEAST_PATIENCE", 0)
    monkeypatch.setattr(server.Server, "_response", recorded)
    with tutor_server(answering(dict.fromkeys(range(9, 14), queued))) as (flags, _):
        fsic(*LEARN, *flags, "--tutor-model", "big")
    assert max(waits[-OPEN:]) == OPEN * min(waits[-OPEN:])


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stalled_request_holds_up_no_other_and_one_ctrl_c_loses_nothing(stop):
    released = threading.Event()

    def stalled(body):
        released.wait(300)
        return usual(body)

    with tutor_server(answering({10: stalled})) as (flags, requests):
        with subprocess.Popen([sys.executable, "-m", "fairseq_fsic", *LEARN, *flags]) as process:
            try:
                until(lambda: len(requests) == 10)
                until(lambda: Project(Path("project")).store.count("drafted") == OPEN - 1)
                process.send_signal(getattr(signal, stop))
                process.wait(120)
            finally:
                released.set()
                process.kill()
        requests.clear()
        fsic(*LEARN, *flags)
    assert list(map(number_of, requests)) == [10]
    assert_all_drafted()
