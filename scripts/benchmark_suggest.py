"""Do suggested images teach more than random ones? Captioning is played by a captions file."""

import argparse
import random
from pathlib import Path

from fairseq_fsic.api.evaluation import references_of
from fairseq_fsic.api.trials import run_trial
from fairseq_fsic.data.request import Request

from fairseq_fsic import suggest
from fairseq_fsic.api.comparison import as_markdown, outcomes
from fairseq_fsic.common.atomic import write_text
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.pipeline import prepare
from fairseq_fsic.readers.captions import read_captions
from fairseq_fsic.readers.findings import Findings
from fairseq_fsic.readers.rows import ReadOptions
from fairseq_fsic.readers.tables import format_table
from fairseq_fsic.training.steps import Train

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

    def train(
        names: list[str], folder: Path, seed: int, scale: float
    ) -> tuple[PreparedData, list[str]]:
        rows = [(name, caption) for name in names for caption in known[name]]
        write_text(folder / "pairs.csv", format_table([("image", "caption"), *rows]))
        request = Request(
            pairs=(folder / "pairs.csv",),
            out=folder / "data",
            unpaired_images=(args.files / "unpaired-images.txt",),
            unpaired_captions=(args.files / "unpaired-captions.txt",),
            valid=args.files / "valid.csv",
            test=args.files / "test.csv",
            features=args.features,
        )
        prepare(request)
        data = PreparedData(request.out)
        step = Train(data, folder / "run", args.recipe, {"seed": seed}, scale)
        return data, run_trial([step], "test")

    known, pairs = read(args.captions), list(read(args.files / "pairs.csv"))
    results: dict[str, list[list[str]]] = {"random": [], "suggested": []}
    for seed in range(1, args.seeds + 1):
        generator, folder = random.Random(seed), args.out / f"seed{seed}"
        first = generator.sample(pairs, COUNT)
        # The choice depends on the features alone, so this model need not be good.
        data, _ = train(first, folder / "first", seed, 0.01)
        suggested = suggest(folder / "first" / "run", data.path, count=COUNT)
        choices = {
            "random": [
                entry.name for entry in generator.sample(data.split("unpaired").entries, COUNT)
            ],
            "suggested": [one.name for one in suggested],
        }
        for kind, chosen in choices.items():
            results[kind].append(train(first + chosen, folder / kind, seed, args.scale)[1])
    references = references_of(data.split("test"))
    print(as_markdown(outcomes(results, references), len(references)))


if __name__ == "__main__":
    main()
