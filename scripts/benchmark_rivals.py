"""`pretrained` against transformers with peft, and against llama.cpp, in whole commands.

DATA has five sentences for each of 60 images, and test images whose files are still there.
All caption with the same adapter. llama.cpp is left out unless `llama-server` is on PATH.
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

import gguf
import openai
import torch

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.models.checkpoint import read_stored
from fairseq_fsic.training.recipes import FOLDER as TOKENS
from scripts.benchmark_memory import megabytes

FSIC, RIVAL = ("-m", "fairseq_fsic"), Path(__file__).with_name("plain_lora.py")
SLOTS = 4  # requests that llama.cpp decodes together


def timed(*words: object) -> tuple[float, float]:
    """A Python command's seconds, and its peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"this failed: {words[:3]}")
    return time.perf_counter() - start, megabytes(usage)


def show(job: str, ours: float, **rivals: float) -> None:
    ratios = (f"{name} {s:.0f} s, ratio {s / ours:.2f}" for name, s in rivals.items())
    print(f"{job}: {ours:.0f} s", *ratios, sep="; ", flush=True)


def training(data: PreparedData, run: Path) -> None:
    fresh = shutil.copytree(data.path, run.with_name("data"), ignore=shutil.ignore_patterns(TOKENS))
    flags = ["--recipe", "pretrained", "--max-valid-images", 1]
    ours, _ = timed(*FSIC, "train", fresh, "--save-dir", run, *flags)
    show("Training", ours, transformers=timed(RIVAL, data.path, "--images", 1)[0])


def captioning(run: Path, data: PreparedData, images: int, work: Path, llama: bool) -> None:
    files, adapter = [Path(str(e.path)) for e in data.split("test").entries[:images]], work / "peft"
    timed(*FSIC, "export", run, "--out", adapter, "--no-score")
    asked = ["--adapter", adapter, "--prompt", read_stored(run).settings["prompt"]]
    rivals = {"transformers": timed(RIVAL, data.path, "--images", images, *asked)[0]}
    if llama:
        rivals["llama.cpp"] = llama_cpp(run, files, work / "gguf")
    for way, flags in (("the default", []), ("--no-rerank", ["--no-rerank"])):
        seconds, peak = timed(*FSIC, "caption", run, *files, *flags)
        show(f"{len(files)} {data.caption_kind}s with {way}, in {peak:.0f} MB", seconds, **rivals)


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


def llama_cpp(run: Path, files: list[Path], folder: Path) -> float:
    timed(*FSIC, "export", run, "--out", folder, "--gguf")
    for part in ("model", "mmproj"):
        write_q8(folder / f"{part}.gguf", folder / f"{part}-8.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"llama-server -m model-8.gguf --mmproj mmproj-8.gguf --offline --port {port}"
    command += f" -t {torch.get_num_threads()} -np {SLOTS} -c 2048 --cache-ram 0"
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=8)

    def ask(file: Path) -> None:
        url = f"data:image/jpeg;base64,{base64.b64encode(file.read_bytes()).decode()}"
        client.chat.completions.create(
            model="any",
            messages=[
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
            ],
            temperature=0,
        )

    start = time.perf_counter()
    with (
        subprocess.Popen(command.split(), cwd=folder, stderr=subprocess.DEVNULL) as server,
        ThreadPoolExecutor(SLOTS) as pool,
    ):
        try:
            list(pool.map(ask, files))
        finally:
            server.kill()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=PreparedData)
    parser.add_argument("--images", type=int, default=100, help="and half as many for paragraphs")
    parser.add_argument("--run", type=Path, help="caption with this one, and train nothing")
    parser.add_argument("--paragraphs", nargs=2, type=Path, metavar=("RUN", "DATA"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        run = args.run or Path(folder, "run")
        if not args.run:
            training(args.data, run)
        captioning(run, args.data, args.images, Path(folder), bool(shutil.which("llama-server")))
        if args.paragraphs:
            run, data = args.paragraphs
            captioning(run, PreparedData(data), -(-args.images // 2), Path(other), False)
    print(f"On {torch.get_num_threads()} threads.")


if __name__ == "__main__":
    main()
