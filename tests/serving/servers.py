"""Our servers in a thread of the tests' own process, on a free port of loopback."""

import base64
import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

from fairseq_fsic.web import guard


@contextmanager
def running(app, port=0):
    listener, address = guard.listen("127.0.0.1", port)
    server = guard.server_of(app)
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    try:
        yield address
    finally:
        server.should_exit = True
        thread.join()


def ask(url, body=None, method=None, **headers):
    """The status and the answer, which is parsed if it is JSON."""
    content = json.dumps(body).encode() if isinstance(body, dict | list) else body
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = urllib.request.Request(
        url, content, {"Content-Type": "application/json"} | headers, method=method
    )
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.status, json.load(response) if is_json else response.read()


def until(condition, seconds=120):
    """It is no measure of speed: it only keeps a broken test from waiting for ever."""
    for _ in range(20 * seconds):
        if found := condition():
            return found
        time.sleep(0.05)
    raise TimeoutError


def messages(image, text="Describe it, as a pirate."):
    """It calls a PNG a JPEG, as some clients do."""
    url = (
        image
        if isinstance(image, str)
        else f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
    )
    parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
    return [{"role": "system", "content": "Be kind."}, {"role": "user", "content": parts}]
