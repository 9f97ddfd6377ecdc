"""An OpenAI-compatible server on loopback, which answers as a function says."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fairseq_fsic.tutor.probing import TEST

IMAGE_TOKENS = 500


def images_in(body):
    parts = (p for m in body["messages"] if isinstance(m["content"], list) for p in m["content"])
    return [part["image_url"]["url"] for part in parts if "image_url" in part]


def tokens_of(messages):
    parts = [
        p
        for m in messages
        for p in (m["content"] if isinstance(m["content"], list) else [{"text": m["content"]}])
    ]
    return sum(len(part["text"].split()) if "text" in part else IMAGE_TOKENS for part in parts)


def is_probe(body):
    """It only finds out what the server can take."""
    last = json.dumps(body["messages"][-1])
    return TEST in last or "Which number does the image show?" in last


def caption_for(body):
    last = "".join(images_in(body)[-1:])
    return f"a drawing called {hashlib.sha256(last.encode()).hexdigest()[:6]}"


def record(body, texts):
    """One text, or one for each field, in the request's schema. With no schema it is plain."""
    if "response_format" not in body:
        return texts if isinstance(texts, str) else "\n".join(map(": ".join, texts.items()))
    found = {}
    for key, kind in body["response_format"]["json_schema"]["schema"]["properties"].items():
        text = texts if isinstance(texts, str) else texts.get(key, "")
        if kind.get("type") == "boolean":
            found[key] = False
        else:
            found[key] = text.split(", ") if kind.get("type") == "array" else text
    return json.dumps(found, ensure_ascii=False)


def raw(body, content=None, finish="stop", tokens=None, **more):
    """With this very content, whatever the schema."""
    message = {"role": "assistant", "content": content, **more}
    usage = {"prompt_tokens": tokens or tokens_of(body["messages"]), "completion_tokens": 7}
    return 200, {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
    }


def reply(body, texts, **keywords):
    """A good answer, which honours the schema."""
    return raw(body, record(body, texts), **keywords)


def usual(body):
    return reply(body, caption_for(body))


def error(status, message, **headers):
    return status, {"error": {"message": message}}, headers


@contextmanager
def tutor_server(answer=usual, models=("big",), schemas=True):
    """It gives the flags that name it, and the list of the requests that it gets.

    Without `schemas`, it ignores them, so that `reply` gives plain text.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in models]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"headers": {k.lower(): v for k, v in self.headers.items()}})
            if not schemas:
                body.pop("response_format", None)
            with suppress(ConnectionError):  # the client has given up
                self.send(*answer(body))

        def send(self, status, content, headers=None):
            self.send_response(status)
            own = {"Content-Type": "application/json", "retry-after-ms": "1"} | (headers or {})
            for name, value in own.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield ["--tutor", f"http://127.0.0.1:{server.server_port}/v1"], requests
        finally:
            server.shutdown()
