"""Time whole commands beside their peers: python -m scripts.benchmark_speed RUN DATA

RUN is a pretrained model's run, and DATA a data set whose test images are still there. The peers
caption with the same adapter: transformers with peft, and `llama-server` if that is on PATH.
"""

import argparse
import base64
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import gguf
import openai

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.checkpoint import read_stored
from scripts.benchmark_memory import megabytes

FSIC, PEER = ("-m", "fairseq_fsic"), Path(__file__).with_name("plain_lora.py")
SLOTS = 4  # requests that llama.cpp decodes together


class Cost(NamedTuple):
    processor: float
    wall: float
    megabytes: float  # at least this script's own, as a child starts with its parent's peak

    def __str__(self) -> str:
        return "{:.1f} s of processor time, {:.1f} s of wall time, {:.0f} MB".format(*self)


def cost_of(child: subprocess.Popen[bytes], start: float) -> Cost:
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) > 0:
        raise SystemExit(f"this failed: {child.args!s:.200}")
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, megabytes(usage))


def timed(*words: object, threads: int = 1) -> Cost:
    """Of a Python command."""
    command, start = [sys.executable, *map(str, words)], time.perf_counter()
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    return cost_of(child, start)


def write_q8(source: Path, out: Path) -> None:
    """All matrices in Q8_0. `llama-quantize` refuses a vision tower."""
    reader, q8 = gguf.GGUFReader(source), gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(out, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if name != "general.architecture" and not name.startswith("GGUF."):
            writer.add_key_value(name, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        if tensor.data.ndim == 2 and "position" not in tensor.name:
            writer.add_tensor(tensor.name, gguf.quantize(tensor.data, q8), raw_dtype=q8)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(run: Path, files: list[str], folder: Path) -> Cost:
    timed(*FSIC, "export", run, "--out", folder, "--gguf", "--no-score")
    for part in ("model", "mmproj"):
        write_q8(folder / f"{part}.gguf", folder / f"{part}-8.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"llama-server -m model-8.gguf --mmproj mmproj-8.gguf --offline --port {port}"
    command += f" -t 1 -np {SLOTS} -c 2048 --cache-ram 0"
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=8)

    def ask(file: str) -> None:
        url = f"data:image/jpeg;base64,{base64.b64encode(Path(file).read_bytes()).decode()}"
        client.chat.completions.create(
            model="any",
            messages=[
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
            ],
            temperature=0,
        )

    start = time.perf_counter()
    server = subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL)
    try:
        with ThreadPoolExecutor(SLOTS) as pool:
            list(pool.map(ask, files))
    finally:
        server.kill()
    return cost_of(server, start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=PreparedData)
    parser.add_argument("--images", type=int, default=100)
    args = parser.parse_args()
    files = [str(entry.path) for entry in args.data.split("test").entries[: args.images]]

    def show(job: str, cost: Cost) -> None:
        print(f"{job}: {cost}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        caption = [*FSIC, "caption", model]
        show("--help", timed(*FSIC, "--help"))
        show("Export", timed(*FSIC, "export", args.run, "--out", model, "--no-score"))
        show("One image", timed(*caption, files[0]))
        print(f"{len(files)} images:")
        asked = ["--adapter", model, "--prompt", read_stored(args.run).settings["prompt"]]
        show("transformers, greedy", timed(PEER, args.data.path, "--images", len(files), *asked))
        show("Greedy", timed(*caption, *files, "--no-rerank"))
        show("Greedy, two cores", timed(*caption, *files, "--no-rerank", threads=2))
        show("The default", timed(*caption, *files))
        if shutil.which("llama-server"):
            show("llama.cpp, greedy", llama_cpp(args.run, files, Path(folder, "gguf")))


if __name__ == "__main__":
    main()
