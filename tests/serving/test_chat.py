"""`fsic serve`, through OpenAI's own client."""

import base64
import http.client
import io
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from PIL import Image

from fairseq_fsic import Captioner
from fairseq_fsic.kernels.devices import TURN
from fairseq_fsic.settings import ServeSettings
from fairseq_fsic.web import chat
from tests.commands import fsic
from tests.serving.servers import ask, messages, running, until


def app_of(captioner, **settings):
    return chat.chat_app(captioner, ServeSettings(model=captioner, **settings))


@pytest.fixture(scope="module")
def captioner(run):
    return Captioner.load(run)


@pytest.fixture(scope="module")
def client(captioner):
    with running(app_of(captioner, queue=8)) as address:
        yield openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)


@pytest.fixture(scope="module")
def photos(scenes):
    return [(scenes / "images" / f"test-{i}.png").read_bytes() for i in range(8)]


def complete(client, image, **options):
    return client.chat.completions.create(model="any", messages=messages(image), **options)


def test_it_answers_as_the_captioner_does(client, captioner, photos):
    assert [model.id for model in client.models.list()] == ["run"]
    found, wanted = complete(client, photos[0], n=3), captioner.candidates(photos[0], 3)[0]
    assert [choice.message.content for choice in found.choices] == [one.text for one in wanted]
    tokens = sum(len(captioner.model.vocabulary.encode(one.text)) for one in wanted)
    assert (found.usage.completion_tokens, found.usage.total_tokens) == (tokens, tokens + 1)
    for name in ("max_tokens", "max_completion_tokens"):
        (cut,) = complete(client, photos[0], **{name: 2}).choices
        assert cut.finish_reason == "length" and wanted[0].text.startswith(cut.message.content)
        assert len(captioner.model.vocabulary.encode(cut.message.content)) == 2


def test_a_stream_joins_to_the_same_answer(client, photos):
    whole = complete(client, photos[1], n=2)
    options = {"n": 2, "stream_options": {"include_usage": True}}
    with client.chat.completions.stream(
        model="any", messages=messages(photos[1]), **options
    ) as stream:
        joined = stream.get_final_completion()
    assert [c.message.content for c in joined.choices] == [c.message.content for c in whole.choices]
    assert joined.usage == whole.usage and joined.choices[1].finish_reason == "stop"


def test_clients_are_batched_and_bounded_and_get_their_own_answers(
    client, captioner, photos, monkeypatch
):
    def answer(i):
        found = complete(client, photos[i], n=1 + 5 * (i == 3))
        return [choice.message.content for choice in found.choices]

    alone, sizes, decode = list(map(answer, range(8))), [], captioner.decode
    monkeypatch.setattr(
        captioner, "decode", lambda i, *more: sizes.append(len(i.features)) or decode(i, *more)
    )
    with ThreadPoolExecutor(8) as pool:
        with TURN:  # so that all of them wait
            together = pool.map(answer, range(8))
            until(lambda: ask(str(client.base_url.join("/health")))[1]["waiting"] == 8)
            with pytest.raises(openai.RateLimitError):
                complete(client, photos[0])
        assert list(together) == alone
    assert sum(sizes) == 8 and len(sizes) <= 3


def test_bad_requests_get_errors_in_openais_shape(client, photos, scenes):
    Image.new("1", (10_000, 9_000)).save(huge := io.BytesIO(), "png")
    local = scenes / "images" / "test-0.png"
    for image, cause in [
        (b"words", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (photos[0][:90], "the image"),
        (huge.getvalue(), "80,000,000 pixels"),
        (str(client.base_url.join("/health")), "No URL or path"),
        (local.as_uri(), "No URL or path"),
        (str(local), "No URL or path"),
        ("data:image/png;base64,A", "base64"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            complete(client, image)
    url = f"{client.base_url}chat/completions"
    for body in (
        b"{",
        b"[" * 9999,
        {"messages": messages(photos[0]), "n": 0},
    ):
        status, found = ask(url, body)
        assert (status, found["error"]["type"]) == (400, "invalid_request_error")
    assert ask(f"{client.base_url}embeddings", {})[1]["error"]["message"] == "Not Found"
    assert complete(client, photos[0]).choices[0].message.content


def test_it_takes_what_real_clients_send(client, photos):
    url, wanted = f"{client.base_url}chat/completions", complete(client, photos[0]).choices[0]
    spelled = base64.urlsafe_b64encode(photos[0] + b"\0" * (1 + (len(photos[0]) % 3 == 2))).decode()
    nulls = messages(f"data:image/png;base64,{spelled.rstrip('=')}")
    nulls[1]["content"] = [{"text": None, "image_url": None} | part for part in nulls[1]["content"]]
    more = {"max_tokens": -1, "stream": None, "stream_options": {"include_usage": None}}
    assert "_" in spelled and spelled.endswith("=")
    assert (
        ask(url, {"messages": nulls} | more)[1]["choices"][0]["message"]["content"]
        == wanted.message.content
    )
    status, found = ask(url, {"messages": [{"role": "user", "content": "Hi"}]})
    assert (status, found["choices"][0]["message"]["content"]) == (200, chat.NO_IMAGE)


def test_stalled_clients_and_a_failure_cost_nobody_else_anything(captioner, photos, monkeypatch):
    real = captioner.stream

    def stream(images, *rest):
        if photos[1] in images:
            raise MemoryError
        return real(images, *rest)

    monkeypatch.setattr(captioner, "stream", stream)
    monkeypatch.setattr(chat, "SILENCE", 1)
    Image.new("1", (79_000, 1)).save(strip := io.BytesIO(), "png")
    with running(app_of(captioner, queue=4)) as address:
        stalled = [
            socket.create_connection(("127.0.0.1", int(address.split(":")[2]))) for _ in range(8)
        ]
        for one in stalled:
            one.sendall(
                b"POST /v1/chat/completions HTTP/1.1\r\n"
                b"Host: localhost\r\nContent-Length: 99\r\n\r\n{"
            )
        bodies = [{"messages": messages(one)} for one in (*photos[:3], strip.getvalue())]
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda body: ask(f"{address}/v1/chat/completions", body), bodies))
        assert [status for status, _ in found] == [200, 500, 200, 400]
        assert "along a side" in found[3][1]["error"]["message"]
        for one in stalled:
            with one:
                assert b" 408 " in one.recv(100)


def test_no_work_is_done_for_those_who_left_and_a_stop_tells_those_who_wait(
    captioner, photos, monkeypatch
):
    real, calls, released = captioner.stream, [], threading.Event()
    monkeypatch.setattr(
        captioner, "stream", lambda *a: (calls.append(a), released.wait(120), real(*a))[2]
    )
    body = {"messages": messages(photos[0])}
    for stops in (False, True):
        calls.clear(), released.clear()
        app = app_of(captioner, queue=4)
        with running(app) as address, ThreadPoolExecutor(2) as pool:
            url = f"{address}/v1/chat/completions"
            first = pool.submit(ask, url, body)
            until(lambda: calls)
            second = http.client.HTTPConnection(address.removeprefix("http://"))
            second.request("POST", url.removeprefix(address), json.dumps(body))
            until(lambda: ask(f"{address}/health")[1]["waiting"] == 2)
            app.state.stopping = stops
            if not stops:
                second.close()
                ask(f"{address}/health")
            released.set()
            assert first.result()[0] == 200 and (not stops or second.getresponse().status == 503)
            until(lambda: ask(f"{address}/health")[1]["waiting"] == 0)
        assert len(calls) == 1


def test_another_origin_needs_the_token_or_a_flag(captioner):
    extension = "chrome-extension://abc"
    with running(app_of(captioner, token="key")) as address:
        assert ask(f"{address}/v1/models", Origin=extension, Authorization="Bearer key")[0] == 200
        assert ask(f"{address}/v1/models", Origin=extension)[0] == 401
    with running(app_of(captioner, allow_origin=[extension])) as address:
        assert [ask(f"{address}/v1/models", Origin=o)[0] for o in (extension, "null")] == [200, 403]


def test_only_its_own_clients_are_answered(captioner, client, monkeypatch):
    models = f"{client.base_url}models"
    assert ask(models, Host="localhost:1")[0] == 200
    for header in ({"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert ask(models, **header)[0] == 403
    monkeypatch.setattr(chat, "MOST_BYTES", 1000)
    with running(app_of(captioner, host="0.0.0.0", token="key")) as address:
        assert [ask(f"{address}/{path}")[0] for path in ("health", "v1/models")] == [200, 401]
        assert ask(f"{address}/v1/models", Authorization="Bearer kéy")[0] == 401
        assert ask(f"{address}/v1/models", Authorization="Bearer key", Host="nas.test")[0] == 200
        for body in (b" " * 1001, iter([b" " * 600] * 2)):  # the second states no length
            assert ask(f"{address}/v1/chat/completions", body, Authorization="Bearer key")[0] == 413


def test_beyond_loopback_there_is_always_a_token(run, monkeypatch):
    listen, apps = chat.guard.listen, []
    monkeypatch.setattr(chat.guard, "listen", lambda host, port: listen("127.0.0.1", 0))
    monkeypatch.setattr(chat.guard, "run", lambda app, _: apps.append(app))
    token = re.search(r"API key: (\S+)", fsic("serve", run, "--host", "0.0.0.0").err)[1]
    with running(apps[0]) as address:
        assert [
            ask(f"{address}/v1/models", Authorization=f"Bearer {t}")[0] for t in ("", token)
        ] == [401, 200]
