from typing import Any

import click

import fairseq_fsic as fsic
from fairseq_fsic.cli import options
from fairseq_fsic.common.settings import LOOPBACK, QUEUE, SERVER_PORT


@click.command()
@click.argument("model", type=options.MODEL)
@click.option("--host", default=LOOPBACK, help="Any other address needs a token.")
@click.option("--port", type=options.PORT, default=SERVER_PORT, help="0 is any free one.")
@click.option(
    "--token",
    envvar="FSIC_TOKEN",
    show_envvar=True,
    help="The API key that clients must give. Beyond loopback, by default a random one.",
)
@click.option("--queue", type=options.POSITIVE, default=QUEUE, help="Requests that may wait.")
@click.option(
    "--client-prompts", is_flag=True, help="Ask what the client asks, not what the model learned."
)
@click.option(
    "--allow-origin",
    multiple=True,
    metavar="ORIGIN",
    help="A site or a browser extension that may call it; may be repeated.",
)
@options.decoding
@options.tutor
def serve(**given: Any) -> None:
    """Caption for any program that takes an OpenAI-compatible URL."""
    fsic.serve(**given)
