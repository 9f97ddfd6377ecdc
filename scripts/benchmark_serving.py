"""`fsic serve` with one client and with eight, and its memory over many requests. For Linux."""

import argparse
import base64
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import openai

from fairseq_fsic.readers.folders import list_images

CLIENTS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--requests", type=int, default=1000, help="every second one is bad")
    args = parser.parse_args()
    photos = [path.read_bytes() for path in list_images(args.photos)[: args.images]]
    command = ["-m", "fairseq_fsic", "serve", args.model, "--port", "0", "--precision", "float32"]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(m[0] for line in server.stderr or () if (m := re.search(r"http\S+", line)))
            client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
            print(json.dumps(measure(client, server.pid, photos, args.requests)))
        finally:
            server.kill()


def measure(client: openai.OpenAI, pid: int, photos: list[bytes], many: int) -> dict[str, object]:
    def ask(image: bytes) -> str | None:
        url = f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
        try:
            answer = client.chat.completions.create(
                model="any",
                messages=[
                    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
                ],
            )
        except openai.BadRequestError:
            return None
        return answer.choices[0].message.content

    def timed(clients: int, images: list[bytes]) -> tuple[list[str | None], float]:
        start = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(ask, images)), len(images) / (time.perf_counter() - start)

    ask(photos[0])  # which loads the model
    (alone, slow), (together, quick) = timed(1, photos), timed(CLIENTS, photos)
    mixed, megabytes = cycle(one for photo in photos for one in (photo, photo[:500])), []
    for _ in range(many // 200):
        timed(CLIENTS, list(islice(mixed, 200)))
        megabytes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) // 256)
    return {
        "same_answers": alone == together and all(alone),
        "images_a_second": {"1": round(slow, 2), str(CLIENTS): round(quick, 2)},
        "megabytes_after_each_200": megabytes,
    }


if __name__ == "__main__":
    main()
