"""Prepare generated data of COCO's size, and time updates on it and on a tenth of it."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

import fairseq_fsic as fsic
from fairseq_fsic.training.logs import read_history
from scripts.costs import FSIC, python_cost

IMAGES, CAPTIONS, WIDTH, WORDS = 113_000, 2_300_000, 2048, 20_000


def generate(folder: Path, images: int, captions: int) -> None:
    generator = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(generator.choice(letters, 2 + i % 7)) for i in range(WORDS)])
    weights = 1 / np.arange(1, WORDS + 1) ** 1.3

    def sentences(count: int) -> list[str]:
        drawn = generator.choice(words, (count, 16), p=weights / weights.sum()).tolist()
        return [" ".join(row[: 7 + i % 8]) for i, row in enumerate(drawn)]

    folder.mkdir()
    names = [f"{i}.jpg" for i in range(images)]
    with (folder / "corpus.txt").open("w") as corpus:
        for _ in range(captions // 10_000):
            corpus.write("\n".join(sentences(10_000)) + "\n")
    # Both sizes have the same pairs, so that only the unpaired data differs.
    for name, some in (("pairs", names[:1130]), ("valid", names[1130:1180])):
        rows = map(",".join, zip(some * 5, sentences(5 * len(some)), strict=True))
        (folder / f"{name}.csv").write_text("\n".join(["image,caption", *rows]))
    (folder / "unpaired.txt").write_text("\n".join(names[1180:]))
    (folder / "features.ids.txt").write_text("\n".join(names))
    matrix = np.lib.format.open_memmap(folder / "features.npy", "w+", np.float16, (images, WIDTH))
    for part in np.array_split(matrix, 100):
        part[:] = generator.random(part.shape, np.float32)


def prepare(folder: Path) -> str:
    arguments = (
        "prepare --pairs pairs.csv --valid valid.csv --unpaired-images unpaired.txt "
        "--unpaired-captions corpus.txt --features features.npy --out data"
    )
    return str(python_cost(*FSIC, *arguments.split(), cwd=folder))


def update_times(folder: Path, recipe: str, updates: int) -> list[float]:
    flags = {"max-update": updates, "caption-warmup-updates": 0, "log-interval": 5}
    with tempfile.TemporaryDirectory() as run:
        fsic.train(folder / "data", run, recipe=recipe, flags=flags)
        return [1 / stats["ups"] for stats in read_history(Path(run))["train_inner"][1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--updates", type=int, default=45)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        times: dict[Path, list[float]] = {}
        for share in (10, 1):
            folder, images, captions = (
                Path(temporary, str(share)),
                IMAGES // share,
                CAPTIONS // share,
            )
            generate(folder, images, captions)
            print(f"prepare, {images:,} images and {captions:,} captions: {prepare(folder)}")
            times[folder] = []
        for folder in [*times, *reversed(times)]:  # in this order, a drift in speed cancels
            times[folder] += update_times(folder, args.recipe, args.updates)
        tenth, whole = map(statistics.median, times.values())
        print(f"update: {tenth:.3f} s on a tenth, {whole:.3f} s on all, ratio {whole / tenth:.2f}")


if __name__ == "__main__":
    main()
