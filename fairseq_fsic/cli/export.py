from pathlib import Path

import click

from fairseq_fsic.cli import options


@click.command()
@click.argument("run", type=options.EXISTING)
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The model folder to write.")
@click.option("--onnx", is_flag=True, help="Add the encoder and a script that needs no torch.")
def export(run: Path, out: Path, onnx: bool = False) -> None:
    """Write a portable model, which needs neither fairseq nor the training data."""
    from fairseq_fsic.pretrained.adapter import adapter_files
    from fairseq_fsic.shipping.graphs import onnx_files
    from fairseq_fsic.storage.exports import read_model, write_export

    saved = read_model(run)
    write_export(saved, out, onnx_files(saved) if onnx else adapter_files(saved))
    options.echo(f"The model is in {out}.")
    if len(carried := saved.weights.get("memory.tokens", ())):
        click.echo(f"For reranking it carries {len(carried)} training captions, which can be read.")
    if saved.interface.encoder is None:
        click.echo("Its encoder is unknown, so it cannot caption raw images.")
