"""Time the jobs that users wait for: python scripts/benchmark_jobs.py DATA

DATA is a data set for `aligned` whose image files are still there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.kernels.devices import describe, dtype_for
from fairseq_fsic.readers.tables import format_table

SIZES = {"small": (512, 384), "large": (4000, 3000)}  # 0.2 and 12 megapixels
JOBS = ("prepare", "train", "first", "small", "large")


class Checkout:
    def __init__(self, root: Path, work: Path) -> None:
        self.root, self.work = root.resolve(), work
        work.mkdir()

    def fsic(self, *words: object) -> tuple[float, str]:
        return self.python("-m", "fairseq_fsic", *words)

    def python(self, *words: object) -> tuple[float, str]:
        """The seconds that a command takes, and what it prints."""
        command, paths = [sys.executable, *map(str, words)], [self.root, self.root / "scripts"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        start = time.perf_counter()
        done = subprocess.run(command, cwd=self.work, env=environment, capture_output=True)
        if done.returncode:
            raise SystemExit(done.stderr.decode(errors="replace")[-2000:])
        return time.perf_counter() - start, done.stdout.decode()


def write_inputs(data: PreparedData, folder: Path, images: int, sizes: list[str]) -> None:
    """JPEGs of each size, a tenth of them as pairs, and 15 captions for every 4 images."""
    entries = data.split("test").entries[:images]
    for size in sizes:
        (folder / size).mkdir()
        for i, entry in enumerate(entries):
            picture = Image.open(str(entry.path)).convert("RGB").resize(SIZES[size])
            picture.save(folder / size / f"{i}.jpg", quality=90)
    rows = [(f"{i}.jpg", entry.captions[0]) for i, entry in enumerate(entries[: images // 10])]
    (folder / "pairs.csv").write_text(format_table([("image", "caption"), *rows]), "utf-8")
    corpus = map(data.caption, data.unpaired_caption_rows[: images * 15 // 4 - len(rows)])
    (folder / "corpus.txt").write_text("\n".join(corpus), "utf-8")


def centred_cosines(first: Path, second: Path) -> dict[str, float]:
    stores = (PreparedData(path) for path in (first, second))
    a, b = (np.concatenate([d.store.read(row) for row in d.unpaired_image_rows]) for d in stores)
    mean = a.mean(0, dtype=float)
    cosines = torch.cosine_similarity(torch.tensor(a - mean), torch.tensor(b - mean))
    return {"mean_cosine": float(cosines.mean()), "least_cosine": float(cosines.min())}


def measure(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    now, results = Checkout(Path(__file__).parents[1], folder / "work"), dict[str, Any]()
    small, data = folder / "small", args.data.path.resolve()
    write_inputs(args.data, folder, args.images, [s for s in SIZES if s in {"small", *args.jobs}])

    def timed(job: str, *words: object) -> dict[str, float]:
        results[job] = {"seconds": now.fsic(*words)[0]}
        return results[job]

    if "prepare" in args.jobs:
        files = ["--pairs", folder / "pairs.csv", "--unpaired-captions", folder / "corpus.txt"]
        files += ["--images", small, "--unpaired-images", small]
        found = timed("prepare", "prepare", *files, "--out", "data")
        now.fsic("prepare", *files, "--precision", "float32", "--out", "exact")
        found |= centred_cosines(now.work / "exact", now.work / "data")
    if {"train", "first", *SIZES} & set(args.jobs):
        timed(
            "train",
            "train",
            data,
            "--recipe",
            "aligned",
            "--scale",
            args.scale,
            "--save-dir",
            "run",
        )
    if "first" in args.jobs:
        for _ in ("first use", "timed"):
            timed("first", "caption", "run", small / "0.jpg")
    for size in (size for size in SIZES if size in args.jobs):
        timed(size, "caption", "run", folder / size)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=PreparedData)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--images", type=int, default=400, help="how many JPEGs")
    parser.add_argument("--scale", type=float, default=1.0, help="of aligned's schedule")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = measure(args, Path(folder))
    cpu = torch.device("cpu")
    hardware = f"{describe(cpu, dtype_for('auto', cpu))}, {torch.get_num_threads()} threads"
    if args.json:
        print(json.dumps(results | {"hardware": hardware}))
        return
    for job, figures in results.items():
        print(f"{job:<9}", *(f"{name} {value:.4g}" for name, value in figures.items()), sep="  ")
    print(f"On {hardware}.")


if __name__ == "__main__":
    main()
