"""An OpenAI-compatible server on loopback, which answers as a function says."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    return 16 in (body.get("max_tokens"), body.get("max_completion_tokens"))


def caption_for(body):
    return f"a drawing called {hashlib.sha256(images_in(body)[-1].encode()).hexdigest()[:6]}"


def reply(body, content=None, finish="stop", tokens=None, **more):
    message = {"role": "assistant", "content": content, **more}
    usage = {"prompt_tokens": tokens or tokens_of(body["messages"]), "completion_tokens": 7}
    return 200, {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
    }


def usual(body):
    return reply(body, caption_for(body))


def error(status, message, **headers):
    return status, {"error": {"message": message}}, headers


@contextmanager
def tutor_server(answer=usual, models=("big",)):
    """It gives the flags that name it, and the list of the requests that it gets."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in models]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"headers": {k.lower(): v for k, v in self.headers.items()}})
            self.send(*answer(body))

        def send(self, status, content, headers=None):
            self.send_response(status)
            own = {"Content-Type": "application/json", "retry-after-ms": "1"} | (headers or {})
            for name, value in own.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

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
