"""The paper's tables and its Figure 2, from a Karpathy JSON."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import yaml

import fairseq_fsic as fsic
from fairseq_fsic.api import plots
from fairseq_fsic.api.comparison import outcomes
from fairseq_fsic.cli.options import command_of
from fairseq_fsic.common.atomic import write_bytes, write_text
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.settings import REQUIRED, CompareSettings, Place, Recipe, Scoring, option
from fairseq_fsic.training.study import Study

PAPER = yaml.safe_load(Path(__file__).with_name("paper_tables.yaml").read_bytes())
EXPERIMENTS = [*PAPER["tables"], "figure2"]
STREAMS = {"P": "pairs", "P+UI": "pairs+images", "P+UI+UC": "all"}


@dataclass(frozen=True, kw_only=True)
class Experiments(Scoring, Recipe):
    karpathy: Place = option(REQUIRED, "Such as dataset_coco.json.", kind="file")
    out: Place = option(REQUIRED, "For the data sets, the runs and the tables.", kind="new folder")
    images: Place | None = option(None, "The folder that file names start from.", kind="folder")
    features: Place | None = option(None, "Image features.", kind="existing")
    encoder: str | None = option(None, "Without --features, the paper's resnet101 by default.")
    grid: int = option(0, "Regions along each side, for attention.", kind=int, least=0)
    corpus: Place | None = option(None, "For Table 2.", kind="file")
    extra_images: Place | None = option(None, "For Tables 3 and 4.", kind="existing")
    only: Sequence[str] = option((), f"Of {', '.join(EXPERIMENTS)}; may be repeated.", several=True)
    size: Sequence[str] = option(("1", "2", "3", "5", "7", "10"), "M in Figure 2a.", several=True)
    fraction: Sequence[str] = option(
        ("0.005", "0.01", "0.02", "0.05", "0.1"), "For Figure 2b.", several=True
    )
    seeds: int = option(1, "Runs of each row.", kind=int)


@dataclass
class Lab:
    given: Experiments
    prepared: dict[Path, PreparedData] = field(default_factory=dict)

    def data(
        self, fraction: float = 0.01, corpus: bool = False, extra: bool = False
    ) -> PreparedData:
        given = self.given
        name = f"{fraction:g}{'-corpus' if corpus else ''}{'-extra' if extra else ''}"
        out = Path(given.out, name, "data")
        if out not in self.prepared:
            is_first = given.features or (fraction, corpus, extra) == (0.01, False, False)
            fsic.prepare(
                given.karpathy,
                out=out,
                paired_fraction=fraction,
                unpaired_captions=given.corpus if corpus else None,
                unpaired_images=given.extra_images if extra else None,
                images=given.images,
                features=given.features if is_first else self.data().path,  # extract only once
                encoder=given.encoder or (None if given.features else "resnet101"),
                grid=given.grid,
                vocabulary="words",
                max_corpus=0,
            )
            self.prepared[out] = PreparedData(out)
        return self.prepared[out]

    def scores(self, row: dict[str, Any], split: str = "test") -> dict[str, Any]:
        given, data, variant = self.given, self.data(**row.get("data", {})), row["variant"]
        settings = CompareSettings(
            data=data.path,
            out=data.path.parent,
            split=split,
            recipe=given.recipe or "paper",
            scale=given.scale,
            flags=given.flags,
            seeds=given.seeds,
        )
        study, images = Study(data, settings), data.split(split)
        runs = study.captions([variant])[variant]
        if "rank" in row or "members" in row:
            runs = []
            for seed in range(1, given.seeds + 1):
                run, members = study.folder(variant, seed), row.get("members", "")
                model = fsic.Captioner.load(run, members=members)
                found = model.stored(data, images.rows, row.get("rank", 1))
                runs.append([own[-1].text if isinstance(own, list) else "" for own in found])
        references = [entry.captions for entry in images.entries]
        return outcomes({variant: runs}, references, given)[0].scores

    def table(self, table: dict[str, Any]) -> Iterator[str]:
        metrics = table.get("metrics", PAPER["metrics"])
        yield f"## {table['title']}\n\n| Ours (the paper's) | {' | '.join(metrics)} |"
        yield "|---" * (1 + len(metrics)) + "|"
        for name, row in table["rows"].items():
            needs = row.get("data", {})
            ours: dict[str, Any] = {}
            if needs.get("corpus") and not self.given.corpus:
                name += ": needs --corpus"
            elif needs.get("extra") and not self.given.extra_images:
                name += ": needs --extra-images"
            elif "SPICE_Size" in metrics and not self.given.spice:
                name += ": needs --spice"
            else:
                ours = self.scores(row, table.get("split", "test"))
            figures = zip(map(ours.get, metrics), row["paper"], strict=True)
            yield f"| {name} | {' | '.join(f'{shown(a)} ({shown(b)})' for a, b in figures)} |"

    def figure2(self) -> Iterator[str]:
        sizes, fractions = list(map(int, self.given.size)), list(map(float, self.given.fraction))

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
            write_bytes(Path(self.given.out, image), plots.curves(lines, "CIDEr", label))
            yield f"## Figure 2{panel}: CIDEr by {label}\n\n![]({image})\n"
            yield f"| | {' | '.join(map(str, values))} |\n" + "|---" * (1 + len(values)) + "|"
            yield from (f"| {k} | {' | '.join(map(shown, v))} |" for k, (_, v) in lines.items())
            yield ""


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


@command_of(Experiments)
def main(**given: Any) -> None:
    """Run the paper's experiments and print its figures beside ours. Run it again to continue."""
    logging.basicConfig(format="%(message)s")
    try:
        lab = Lab(Experiments(**given))
        if unknown := set(lab.given.only) - set(EXPERIMENTS):
            raise fsic.InputError(f"--only {min(unknown)}: choose from {', '.join(EXPERIMENTS)}")
        for name in lab.given.only or EXPERIMENTS:
            lines = lab.figure2() if name == "figure2" else lab.table(PAPER["tables"][name])
            text = "\n".join(lines) + "\n"
            write_text(Path(lab.given.out, f"{name}.md"), text)
            click.echo(text)
    except fsic.InputError as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
