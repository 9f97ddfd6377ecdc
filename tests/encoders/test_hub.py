"""The hub is a small server of our own here."""

import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from fairseq_fsic import InputError
from fairseq_fsic.encoders.hub import ModelPlace
from tests.commands import call

COMMIT = "0123456789" * 4


@pytest.fixture
def hub(tmp_path):
    """It answers every request with `hub.status`, and counts them."""

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            self.send_error(server.status)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.asked, server.status = 0, 403
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "NO_PROXY": "127.0.0.1",
            "HF_HUB_OFFLINE": "0",
        }
        yield server
        server.shutdown()


def cached(folder, cache):
    repository = cache / "models--ours--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    return shutil.copytree(folder, repository / "snapshots" / COMMIT)


def test_a_cached_model_asks_the_hub_nothing(hub, data, tiny_model, tmp_path):
    cached(tiny_model(), tmp_path / "cache")
    command = [
        sys.executable,
        "-m",
        "fairseq_fsic",
        "suggest",
        data,
        "--count",
        1,
        "--out",
        tmp_path / "x.csv",
    ]
    printed = call(
        *command, "--pretrained-model", "ours/tiny", env=os.environ | hub.environment
    ).err
    assert "no drafts" not in printed and hub.asked == 0


@pytest.mark.parametrize(("status", "advice"), [(403, "accept its terms"), (401, "needs a login")])
def test_a_refusal_is_explained(hub, status, advice):
    hub.status, code = (
        status,
        "from fairseq_fsic.encoders.hub import ModelPlace; ModelPlace.find('ours/gated')",
    )
    assert (
        advice
        in call(
            sys.executable, "-c", code, status=1, env=os.environ | hub.environment
        ).err.splitlines()[-1]
    )


def test_a_limit_on_requests_and_a_dropped_connection_get_one_message(monkeypatch):
    class LimitError(OSError):
        response = type("Response", (), {"status_code": 429})

    for error, message in (
        (LimitError(), "limiting requests"),
        (ConnectionResetError("reset"), "reset"),
    ):

        def download(*_, error=error, **__):
            raise error

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        with pytest.raises(InputError, match=f"cannot fetch ours/other: .*{message}"):
            ModelPlace.find("ours/other")


def test_a_model_without_weights_cannot_be_planned_with(tiny_model, tmp_path):
    (shutil.copytree(tiny_model(), tmp_path / "model") / "model.safetensors").unlink()
    with pytest.raises(InputError, match="has no weights"):
        ModelPlace.find(str(tmp_path / "model")).with_weights()
