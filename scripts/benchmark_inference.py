"""Time feature extraction against the bare backbone, and `fsic evaluate` against fairseq."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from fairseq_fsic.common.allocator import keep_freed_memory
from fairseq_fsic.common.host import PACKAGE, fairseq_command
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.encoders.extraction import Extraction
from fairseq_fsic.models.checkpoint import find_checkpoint


def race(first: Callable[[], object], second: Callable[[], object]) -> list[float]:
    """Mean seconds of each, in an order in which a drift in speed cancels."""
    totals = [0.0, 0.0]
    for which in (0, 1, 1, 0):
        start = time.perf_counter()
        (first, second)[which]()
        totals[which] += (time.perf_counter() - start) / 2
    return totals


def extraction(data: PreparedData, count: int) -> None:
    if data.store.encoder is None:
        raise SystemExit("prepare the data with --images and --encoder")
    encoder = Encoder.restore(data.store.encoder)
    paths = [str(entry.path) for entry in data.split("test").entries[:count]]
    side = encoder.identity.preprocessing.size
    pixels = torch.randn(len(paths), side, side, 3, device=encoder.device).permute(0, 3, 1, 2)

    def bare() -> None:
        for batch in pixels.split(encoder.batch_size):
            encoder.backbone.pooled(batch).cpu()

    def whole() -> None:
        with tempfile.TemporaryDirectory() as folder:
            Extraction(Path(folder), "", paths, paths, encoder.images).run("image")

    list(encoder.images(paths[: encoder.batch_size]))  # warms up
    forward, ours = race(bare, whole)
    print(f"{len(paths)} images: extraction {ours:.1f} s, bare forward pass {forward:.1f} s")


def captioning(run: Path, data: PreparedData) -> None:
    call = partial(subprocess.run, check=True, capture_output=True)
    generate = [*fairseq_command("generate"), data.path, "--user-dir", PACKAGE, "--beam", "5"]
    generate += ["--task", "few_shot_caption", "--path", find_checkpoint(run)]
    evaluate = [sys.executable, "-m", "fairseq_fsic", "evaluate", run, data.path, "--beam", "5"]
    theirs, ours = race(partial(call, generate), partial(call, [*evaluate, "--no-baselines"]))
    images = data.counts["test_images"]
    print(f"{images} images: fsic evaluate {ours:.1f} s, fairseq-generate {theirs:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=PreparedData)
    parser.add_argument("--images", type=int, default=128, help="how many to extract")
    args = parser.parse_args()
    keep_freed_memory()
    extraction(args.data, args.images)
    captioning(args.run, args.data)


if __name__ == "__main__":
    main()
