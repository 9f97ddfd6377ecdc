from pathlib import Path
from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options


@click.command()
@click.argument("run", type=options.MODEL)
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The model folder to write.")
@click.option("--onnx", is_flag=True, help="Add the encoder and a script that needs no torch.")
@click.option(
    "--merged", is_flag=True, help="Write a plain transformers model instead, as for vLLM."
)
@click.option("--gguf", is_flag=True, help="Write the files for llama.cpp and Ollama instead.")
@click.option(
    "--with-captions",
    is_flag=True,
    help="Keep the training captions, readable, and caption exactly as the run.",
)
@click.option("--data", type=options.FOLDER, help="The run's data set, if it has moved.")
@click.option("--score/--no-score", default=True, help="Score it, if it differs from the run.")
@options.moved
@options.user_dir
def export(run: Path, out: Path, **given: Any) -> None:
    """Write a portable model, which needs neither fairseq nor the training data."""
    model = fsic.export(run, out, **given)
    options.echo(f"The model is in {out}.")
    if given["merged"] or given["gguf"]:
        click.echo("Other programs decode it greedily, as `fsic evaluate --no-rerank` does.")
        return
    if model.captions:
        click.echo(
            f"It carries {model.captions} training captions, which anyone who has it can read."
        )
    if model.differs:
        rare = f", nor {model.removed_words} rare pieces of words" * bool(model.removed_words)
        click.echo(
            f"It holds no training caption{rare}, so it may caption differently from the run."
        )
    if model.score:
        click.echo(
            f"On {model.images} validation images, it scores {model.measure} {model.score}, "
            f"and the run {model.run_score}."
        )
    elif model.differs and given["score"]:
        click.echo(
            "There are no validation images to measure that on, so read some of its captions."
        )
    if not model.reads_images:
        click.echo("Its encoder is unknown, so it cannot caption raw images.")
