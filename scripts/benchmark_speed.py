"""Time every job that a user waits for, by command and from Python, beside the peers and the floor.

    python -m scripts.benchmark_speed photos --pairs pairs.csv --test test.csv --out work

It learns a project in `--out`, unless one is there, and times the other jobs with its model. The
pairs decide the kind of caption. The peers caption with the same adapter: transformers with peft,
and `llama-server`. For Linux.
"""

import argparse
import base64
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import openai
from PIL import Image

from fairseq_fsic.readers.folders import list_images
from scripts.costs import FSIC, Cost, Timed

ROOT = Path(__file__).parents[1]
CLIENTS = 8  # of a server, at once
ON_A_PROJECT = ("help", "learn", "repeat", "export", "review", "report", "generate")
ON_IMAGES = ("caption", "greedy", "serve", "transformers", "llama", "floor")
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
WITHOUT_AVX512 = """import torch
every = torch.cpu.get_capabilities()
found = {name: every[name] for name in every if not name.startswith(("avx512", "amx"))}
torch.cpu.get_capabilities = lambda: found
"""
Costs = Iterator[tuple[str, Cost | str]]  # each with the interface that it was measured through


@dataclass
class Bench:
    """Its methods with a job's name time that job. Paths are relative to `args.out`."""

    args: argparse.Namespace
    cores: int

    def help(self) -> Costs:
        yield "command", self.python(*FSIC, "--help").cost()

    def learn(self) -> Costs:
        for interface in self.args.interfaces:
            shutil.rmtree(self.args.out / "project", ignore_errors=True)
            yield interface, self._learn(interface)

    def repeat(self) -> Costs:
        for interface in self.args.interfaces:
            yield interface, self._learn(interface)

    def export(self) -> Costs:
        for interface in self.args.interfaces:
            shutil.rmtree(self.args.out / "export", ignore_errors=True)
            yield interface, self.fsic(interface, "export", "project", out="export", score=False)

    def report(self) -> Costs:
        for interface in self.args.interfaces:
            yield interface, self.fsic(interface, "report", "project", out="report.html")

    def review(self) -> Costs:
        """Until the page has the list of images."""
        words = [*FSIC, "review", "project", "--no-browser"]
        server = self.python(*words, stderr=subprocess.PIPE, text=True)
        lines = server.stderr or ()
        url = next(word for line in lines for word in line.split() if word.startswith("http://"))
        until_answered(f"{url}ids", server)
        server.kill()
        yield "command", server.cost()

    def generate(self) -> Costs:
        plugin = ["--user-dir", self.args.checkout / "fairseq_fsic", "--task", "few_shot_caption"]
        words = ["project/data-1", *plugin, "--path", "project/run-1/checkpoint_best.pt"]
        yield "command", self.python("-m", "fairseq_cli.generate", *words).cost()

    def caption(self, images: Path, **options: Any) -> Costs:
        for interface in self.args.interfaces:
            yield interface, self.fsic(interface, "caption", self.model, images, **options)

    def greedy(self, images: Path) -> Costs:
        return self.caption(images, rerank=False)

    def serve(self, images: Path) -> Costs:
        words = [*FSIC, "serve", self.model, "--port", port := free_port()]
        yield "command", served(self.python(*words), port, images)

    def transformers(self, images: Path) -> Costs:
        words = ["project/data-1", "--adapter", self.model, "--folder", images]
        yield "greedy", self.python(ROOT / "scripts/plain_lora.py", *words).cost()

    def llama(self, images: Path) -> Costs:
        if not (self.args.out / "gguf").exists():
            self.fsic("command", "export", "project", out="gguf", gguf=True, score=False)
            self.python(ROOT / "scripts/gguf_in_8_bits.py", "gguf").cost()
        words = (
            f"llama-server -m gguf/model.gguf --mmproj gguf/mmproj.gguf --offline -t {self.cores}"
        )
        words += f" -np {CLIENTS} -c 4096 --cache-ram 0 --port {(port := free_port())}"
        yield "greedy", served(self.start(*words.split()), port, images)

    def floor(self, images: Path) -> Costs:
        words = [ROOT / "scripts/floor.py", self.model, len(list_images(images))]
        floor = self.python(*words, stderr=subprocess.PIPE, text=True)
        yield "greedy", floor.communicate()[1].splitlines()[-1]

    @cached_property
    def model(self) -> str:
        """An export, which has seen none of the images."""
        if not (self.args.out / "export").exists():
            self.fsic("command", "export", "project", out="export", score=False)
        return "export"

    def _learn(self, interface: str) -> Cost:
        args = self.args
        options = {"test": args.test, "field": args.field, "out": "project"}
        flags = {"pretrained-model": args.out / "tiny"} if args.tiny else {}
        if args.tiny:
            options["encoder"] = "pixels"
        if interface == "command":
            return self.fsic(interface, "learn", args.photos, pairs=args.pairs, **options, **flags)
        options |= {"images": args.photos, "unpaired_images": args.photos, "caption_unpaired": True}
        return self.fsic(interface, "learn", args.pairs, flags=flags, **options)

    def fsic(self, interface: str, job: str, *arguments: object, **options: Any) -> Cost:
        options = {name: value for name, value in options.items() if value not in (None, [])}
        if interface == "command":
            flags = [word for option in options.items() for word in as_flags(*option)]
            return self.python(*FSIC, job, *arguments, *flags).cost()
        call = f"fairseq_fsic.{job}(*{arguments}, **{options})"
        return self.python(
            "-c", f"from pathlib import PosixPath; import fairseq_fsic; {call}"
        ).cost()

    def python(self, *words: object, **options: Any) -> Timed:
        return self.start(sys.executable, *words, **options)

    def start(self, *words: object, **options: Any) -> Timed:
        paths = [self.args.checkout, *([self.args.out / "avx2"] if self.args.avx2 else [])]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.cores))
        environment = os.environ | threads | (AVX2 if self.args.avx2 else {})
        environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        cores = sorted(os.sched_getaffinity(0))[: self.cores]
        options.setdefault("stderr", (self.args.out / "messages.log").open("a"))
        pin = partial(os.sched_setaffinity, 0, cores)
        return Timed(*words, cwd=self.args.out, env=environment, preexec_fn=pin, **options)


def as_flags(name: str, value: object) -> list[object]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    values = value if isinstance(value, list) else [value]
    return [word for one in values for word in (f"--{name}", one)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def until_answered(url: str, server: Timed) -> None:
    while server.poll() is None:
        with suppress(OSError), urllib.request.urlopen(url):
            return
        time.sleep(0.02)
    raise SystemExit(f"this failed: {server.args!s:.300}")


def served(server: Timed, port: int, images: Path) -> Cost:
    """From the server's start until its last answer."""
    url = f"http://127.0.0.1:{port}/v1"
    client = openai.OpenAI(base_url=url, api_key="none", timeout=3600)

    def ask(file: Path) -> None:
        data = f"data:image/jpeg;base64,{base64.b64encode(file.read_bytes()).decode()}"
        image: Any = {"type": "image_url", "image_url": {"url": data}}
        client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": [image]}], temperature=0
        )

    until_answered(f"{url}/models", server)
    try:
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(ask, list_images(images)))
    finally:
        server.kill()
    return server.cost()


def copies(photos: Path, count: int, megapixels: float, out: Path) -> Path:
    """So many of the photographs, from the last one back, and perhaps enlarged."""
    folder = out / f"images-{count}-{megapixels:g}"
    if not folder.exists():
        folder.mkdir()
        for number, file in enumerate(islice(cycle(list_images(photos)[::-1]), count)):
            if megapixels:
                image = Image.open(file).convert("RGB")
                scale = (1e6 * megapixels / (image.width * image.height)) ** 0.5
                size = round(scale * image.width), round(scale * image.height)
                image.resize(size).save(folder / f"{number}.jpg", quality=92)
            else:
                shutil.copy(file, folder / f"{number}{file.suffix}")
    return folder


def arguments() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    def listed(kind: Callable[[str], object]) -> Callable[[str], list[object]]:
        return lambda text: list(map(kind, text.split(",")))

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=path)
    add("--pairs", type=path, required=True)
    add("--test", type=path, help="captioned images, for the jobs report and generate")
    add("--field", action="append", default=[])
    add("--out", type=path, required=True)
    add(
        "--jobs",
        type=listed(str),
        default=ON_A_PROJECT + ON_IMAGES,
        help="by default all: %(default)s",
    )
    add("--interfaces", type=listed(str), default="command,python")
    add("--images", type=listed(int), default="1,100", help="how many to caption")
    add("--cores", type=listed(int), default="1,2")
    add("--megapixels", type=float, default=0, help="enlarge the images that are captioned")
    add("--tiny", action="store_true", help="a tiny random model, which shows all the other costs")
    add("--avx2", action="store_true", help="hold the processor to AVX2")
    add("--checkout", type=path, default=ROOT, help="time another release, from this folder")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    (args.out / "avx2").mkdir(parents=True, exist_ok=True)
    (args.out / "avx2/sitecustomize.py").write_text(WITHOUT_AVX512)
    if args.tiny and not (args.out / "tiny").exists():
        save = "from tests.vlm.models import save_model; import sys, pathlib; "
        save += "save_model(pathlib.Path(sys.argv[1]), 'idefics3')"
        subprocess.run([sys.executable, "-c", save, args.out / "tiny"], cwd=ROOT, check=True)
    jobs = list(args.jobs)
    if "learn" not in jobs and not (args.out / "project").exists():
        jobs.insert(0, "learn")
    for job, cores in product(jobs, args.cores):
        timed, name = getattr(Bench(args, cores), job), f"{job}, {cores} cores"
        for count in args.images if job in ON_IMAGES else [0]:
            given = [copies(args.photos, count, args.megapixels, args.out)] if count else []
            for interface, cost in timed(*given):
                print(
                    f"{name}, {f'{count} images, ' if count else ''}{interface}: {cost}", flush=True
                )


if __name__ == "__main__":
    main()
