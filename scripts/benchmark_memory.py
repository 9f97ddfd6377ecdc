"""The peak memory of `fsic prepare` and `fsic caption`, for some images and ten times as many."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e6 if platform.system() == "Darwin" else 1e6 / 1024)


def peak_mb(*words: object, folder: Path | None = None) -> float:
    command = [sys.executable, "-m", "fairseq_fsic", *map(str, words)]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"fsic {words[0]} failed")
    return megabytes(usage)


def measure(folder: Path, count: int, encoder: str, run: Path) -> dict[str, float]:
    images, pairs, data = folder / "images", folder / "pairs.csv", folder / "data"
    images.mkdir(parents=True)
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(count, 6, 8, 3))):
        Image.fromarray(pixels.astype("uint8")).resize((512, 384)).save(images / f"{i}.jpg")
    pairs.write_text("image,caption\n" + "".join(f"{i}.jpg,picture {i}\n" for i in range(40)))
    files = ["--pairs", pairs, "--images", images, "--unpaired-images", images]
    prepare = peak_mb("prepare", *files, "--encoder", encoder, "--out", data)
    if not run.exists():
        peak_mb("train", data, "--recipe", "fast", "--scale", 0.1, "--save-dir", run)
    return {"prepare_mb": prepare, "caption_mb": peak_mb("caption", run, images)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--encoder", default="timm/resnet18.a1_in1k")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        results = {
            count: measure(Path(work, str(count)), count, args.encoder, Path(work, "run"))
            for count in (args.images, 10 * args.images)
        }
    if args.json:
        print(json.dumps(results))
    for count, peaks in {} if args.json else results.items():
        print(f"{count:<7}", *(f"{name} {value:.0f}" for name, value in peaks.items()), sep="  ")


if __name__ == "__main__":
    main()
