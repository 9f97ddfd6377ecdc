from pathlib import Path
from typing import Any

import click

from fairseq_fsic.cli import options
from fairseq_fsic.cli.loading import take_captioner


@click.command()
@click.argument("run", type=options.EXISTING)
@click.argument("data", type=options.FOLDER)
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="test")
@click.option("--out", type=options.NEW_FILE, help="By default RUN/results-SPLIT.json.")
@click.option("--baselines/--no-baselines", default=True, help="Also score looked-up captions.")
@options.force
@options.decoding
@options.scoring
@options.as_json
def evaluate(
    run: Path,
    data: Path,
    split: str,
    out: Path | None,
    baselines: bool,
    as_json: bool,
    force: bool,
    **given: Any,
) -> None:
    """Caption a split, write COCO results and score them."""
    from fairseq_fsic.metrics.scores import ScoreOptions, score
    from fairseq_fsic.readers.results import as_results
    from fairseq_fsic.storage import outputs
    from fairseq_fsic.storage.atomic import write_json
    from fairseq_fsic.storage.dataset import PreparedData
    from fairseq_fsic.studies.baselines import baseline_captions
    from fairseq_fsic.studies.evaluation import assess, caption_split, references_of, standing

    prepared = PreparedData(data)
    images = prepared.split(split)
    out = out or (run if run.is_dir() else run.parent) / f"results-{split}.json"
    outputs.claim(out, outputs.RESULTS, force)
    captions = caption_split(take_captioner(run, given), prepared, images)
    write_json(out, as_results(images.entries, captions))
    options.echo(f"The captions are in {out}.", err=True)

    references, scoring = references_of(images), ScoreOptions(**given)
    scores = assess(captions, references, scoring)
    looked_up = baseline_captions(prepared, images) if baselines else {}
    plain = ScoreOptions(scoring.tokenizer, java_timeout=scoring.java_timeout)
    others = {name: score(texts, references, plain) for name, texts in looked_up.items()}
    if split == "train" or (split == "valid" and not prepared.unseen_images):
        click.echo("The model has learned these images, so their scores flatter it.", err=True)
    for line in standing(captions, looked_up, references):
        click.echo(line, err=True)
    if as_json:
        options.print_json(scores | ({"baselines": others} if others else {}))
    else:
        options.print_scores(scores, {f"{name} (no training)": v for name, v in others.items()})
