"""Do suggested images teach more than random ones? Captioning is played by a captions file."""

import argparse
import random
from pathlib import Path

import fairseq_fsic as fsic
from fairseq_fsic.api.comparison import as_markdown, outcomes
from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.readers.tables import format_table

COUNT = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, help="with pairs.csv, unpaired-images.txt and so on")
    parser.add_argument("--captions", type=Path, required=True, help="of the unpaired images too")
    parser.add_argument("--features", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--scale", type=float)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    def read(path: Path) -> dict[str, list[str]]:
        return {e.name: e.captions for e in read_captions(path, ReadOptions(), Findings())}

    def train(names: list[str], folder: Path, seed: int, scale: float) -> tuple[Path, Path]:
        """It returns the run and its data set."""
        rows = [(name, caption) for name in names for caption in known[name]]
        write_text(folder / "pairs.csv", format_table([("image", "caption"), *rows]))
        run, data = folder / "run", folder / "data"
        fsic.prepare(
            folder / "pairs.csv",
            out=data,
            unpaired_images=args.files / "unpaired-images.txt",
            unpaired_captions=args.files / "unpaired-captions.txt",
            valid=args.files / "valid.csv",
            test=args.files / "test.csv",
            features=args.features,
            drop_captions=True,  # those of a data set that is given for its features
        )
        fsic.train(data, run, recipe=args.recipe, scale=scale, flags={"seed": seed})
        return run, data

    known, pairs = read(args.captions), list(read(args.files / "pairs.csv"))
    results: dict[str, list[list[str]]] = {"random": [], "suggested": []}
    for seed in range(1, args.seeds + 1):
        generator, folder = random.Random(seed), args.out / f"seed{seed}"
        first = generator.sample(pairs, COUNT)
        # The choice depends on the features alone, so this model need not be good.
        run, data = train(first, folder / "first", seed, 0.01)
        unpaired = [entry.name for entry in PreparedData(data).split("unpaired").entries]
        choices = {
            "random": generator.sample(unpaired, COUNT),
            "suggested": [one.name for one in fsic.suggest(run, data, count=COUNT)],
        }
        for kind, chosen in choices.items():
            run, data = train(first + chosen, folder / kind, seed, args.scale)
            found = fsic.evaluate(run, data, split="test", baselines=False)
            results[kind].append(list(found.captions.values()))
    references = list(found.references.values())
    print(as_markdown(outcomes(results, references), len(references)))


if __name__ == "__main__":
    main()
