"""`fsic serve`, through OpenAI's own client."""

import io
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from PIL import Image

from fairseq_fsic import Captioner
from fairseq_fsic.common.devices import TURN
from fairseq_fsic.serving import chat
from tests.commands import fsic
from tests.serving.servers import ask, messages, running, until


@pytest.fixture(scope="module")
def captioner(run):
    return Captioner.load(run)


@pytest.fixture(scope="module")
def client(captioner):
    with running(chat.chat_app(captioner, "127.0.0.1", None, 8, False)) as address:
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
        {"messages": [{"role": "user", "content": "Hi"}]},
        {"messages": messages(photos[0]), "n": 0},
    ):
        status, found = ask(url, body)
        assert (status, found["error"]["type"]) == (400, "invalid_request_error")
    assert ask(f"{client.base_url}embeddings", {})[1]["error"]["message"] == "Not Found"
    assert complete(client, photos[0]).choices[0].message.content


def test_only_its_own_clients_are_answered(captioner, client, monkeypatch):
    models = f"{client.base_url}models"
    assert ask(models, Host="localhost:1")[0] == 200
    for header in ({"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert ask(models, **header)[0] == 403
    monkeypatch.setattr(chat, "MOST_BYTES", 1000)
    with running(chat.chat_app(captioner, "0.0.0.0", "key", 8, False)) as address:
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
