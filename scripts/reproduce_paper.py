"""Run the paper's experiments and print its figures beside ours. Run it again to continue."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click
import yaml
from fairseq_fsic.api.arguments import take
from fairseq_fsic.api.evaluation import references_of
from fairseq_fsic.api.trials import run_folder
from fairseq_fsic.data.request import Request

from fairseq_fsic import Captioner, InputError
from fairseq_fsic.api import plots
from fairseq_fsic.api.comparison import outcomes
from fairseq_fsic.cli import options
from fairseq_fsic.cli.options import parse_flags
from fairseq_fsic.common.atomic import write_bytes, write_text
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.pipeline import prepare
from fairseq_fsic.evaluation.scores import ScoreOptions
from fairseq_fsic.training.study import Study

PAPER = yaml.safe_load(Path(__file__).with_name("paper_tables.yaml").read_bytes())
EXPERIMENTS = [*PAPER["tables"], "figure2"]
STREAMS = {"P": "pairs", "P+UI": "pairs+images", "P+UI+UC": "all"}


@dataclass
class Lab:
    request: Request
    corpus: Path | None
    extra_images: Path | None
    training: dict[str, Any]
    scoring: ScoreOptions
    prepared: dict[Path, PreparedData] = field(default_factory=dict)

    def data(
        self, fraction: float = 0.01, corpus: bool = False, extra: bool = False
    ) -> PreparedData:
        out = self.request.out / f"{fraction:g}{'-corpus' * corpus}{'-extra' * extra}" / "data"
        if out not in self.prepared:
            request = replace(self.request, out=out, paired_fraction=fraction)
            if corpus and self.corpus:
                request = replace(request, unpaired_captions=(self.corpus,))
            if extra and self.extra_images:
                request = replace(request, unpaired_images=(self.extra_images,))
            if (fraction, corpus, extra) != (0.01, False, False) and not request.features:
                request = replace(request, features=self.data().path)  # extract only once
            prepare(request)
            self.prepared[out] = PreparedData(out)
        return self.prepared[out]

    def scores(self, row: dict[str, Any], split: str = "test") -> dict[str, Any]:
        data, variant = self.data(**row.get("data", {})), row["variant"]
        study = Study(data, data.path.parent, split=split, **self.training)
        runs, images = study.captions([variant])[variant], data.split(split)
        if "rank" in row or "members" in row:
            rank, runs = row.get("rank", 1), []
            for seed in range(1, study.seeds + 1):
                run = run_folder(study.out, variant, seed)
                found = Captioner.load_model(run, members=row.get("members", "")).stored(
                    data, images.rows, rank
                )
                runs.append([candidates[-1].text for candidates in found])
        return outcomes({variant: runs}, references_of(images), self.scoring)[0].scores

    def table(self, table: dict[str, Any]) -> Iterator[str]:
        metrics = table.get("metrics", PAPER["metrics"])
        yield f"## {table['title']}\n\n| Ours (the paper's) | {' | '.join(metrics)} |"
        yield "|---" * (1 + len(metrics)) + "|"
        for name, row in table["rows"].items():
            needs = row.get("data", {})
            ours: dict[str, Any] = {}
            if needs.get("corpus") and not self.corpus:
                name += ": needs --corpus"
            elif needs.get("extra") and not self.extra_images:
                name += ": needs --extra-images"
            elif "SPICE_Size" in metrics and not self.scoring.spice:
                name += ": needs --spice"
            else:
                ours = self.scores(row, table.get("split", "test"))
            figures = zip(map(ours.get, metrics), row["paper"], strict=True)
            yield f"| {name} | {' | '.join(f'{shown(a)} ({shown(b)})' for a, b in figures)} |"

    def figure2(self, sizes: list[int], fractions: list[float]) -> Iterator[str]:
        def by_size(variant: str, size: int) -> dict[str, Any]:
            # Named as in the tables, so that their runs serve here too.
            prefix = {1: "mean-teacher/", 3: ""}.get(size, f"ensemble-size={size}/")
            return {"variant": (prefix + variant).removesuffix("/all")}

        def by_fraction(variant: str, fraction: float) -> dict[str, Any]:
            return {"variant": variant, "data": {"fraction": fraction}}

        panels: Any = (
            ("a", "base models M", sizes, by_size),
            ("b", "paired fraction", fractions, by_fraction),
        )
        for panel, label, values, row in panels:
            lines = {
                name: (values, [self.scores(row(variant, value))["CIDEr"] for value in values])
                for name, variant in STREAMS.items()
            }
            image = f"figure2{panel}.png"
            write_bytes(self.request.out / image, plots.curves(lines, "CIDEr", label))
            yield f"## Figure 2{panel}: CIDEr by {label}\n\n![]({image})\n"
            yield f"| | {' | '.join(map(str, values))} |\n" + "|---" * (1 + len(values)) + "|"
            yield from (f"| {k} | {' | '.join(map(shown, v))} |" for k, (_, v) in lines.items())
            yield ""


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


@click.command(context_settings=options.PASS_FLAGS | {"show_default": True}, help=__doc__)
@click.option("--karpathy", type=options.FILE, required=True, help="Such as dataset_coco.json.")
@click.option("--out", type=options.NEW_FOLDER, required=True)
@click.option("--images", type=options.FOLDER)
@click.option("--features", type=options.EXISTING)
@click.option("--encoder", help="Without --features, the paper's resnet101 by default.")
@click.option("--grid", default=0, help="Regions along each side, for the attention decoders.")
@click.option("--corpus", type=options.FILE, help="For Table 2.")
@click.option("--extra-images", type=options.EXISTING, help="For the last rows of Tables 3 and 4.")
@click.option("--only", type=click.Choice(EXPERIMENTS), multiple=True, help="By default, all.")
@click.option("--size", "sizes", default=[1, 2, 3, 5, 7, 10], multiple=True, help="M in Figure 2a.")
@click.option("--fraction", "fractions", default=[0.005, 0.01, 0.02, 0.05, 0.1], multiple=True)
@click.option("--recipe", default="paper")
@click.option("--scale", type=options.ABOVE_ZERO, help="Make the schedule longer or shorter.")
@click.option("--seeds", type=options.POSITIVE, default=1)
@options.scoring
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def main(
    karpathy: Path, out: Path, only: tuple[str, ...], flags: tuple[str, ...], **given: Any
) -> None:
    logging.basicConfig(format="%(message)s")
    inputs = take(given, "images", "features", "encoder", "grid")
    inputs["encoder"] = inputs["encoder"] or (None if inputs["features"] else "resnet101")
    training = take(given, "recipe", "scale", "seeds") | {"flags": parse_flags(flags)}
    sweeps = take(given, "sizes", "fractions")
    extras = take(given, "corpus", "extra_images")
    request = Request(out, (karpathy,), vocabulary="words", max_corpus=0, **inputs)
    lab = Lab(request, training=training, scoring=ScoreOptions(**given), **extras)
    try:
        for name in only or EXPERIMENTS:
            lines = lab.figure2(**sweeps) if name == "figure2" else lab.table(PAPER["tables"][name])
            text = "\n".join(lines) + "\n"
            write_text(out / f"{name}.md", text)
            click.echo(text)
    except InputError as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
