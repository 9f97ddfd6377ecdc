import logging
import secrets
from collections.abc import Sequence
from typing import Any

from fairseq_fsic.api.arguments import Place, captioner_of, require_positive
from fairseq_fsic.captioner import Captioner
from fairseq_fsic.common.settings import LOOPBACK, QUEUE, SERVER_PORT
from fairseq_fsic.project.captioning import BaseCaptioner
from fairseq_fsic.serving import guard
from fairseq_fsic.serving.chat import chat_app

log = logging.getLogger(__name__)


def serve(
    model: Place | BaseCaptioner,
    *,
    host: str = LOOPBACK,
    port: int = SERVER_PORT,
    token: str | None = None,
    queue: int = QUEUE,
    client_prompts: bool = False,
    allow_origin: Sequence[str] = (),
    **decoding: Any,
) -> None:
    """Answer OpenAI's clients until interrupted. Beyond loopback, there is always a token."""
    require_positive(queue=queue)
    listener, address = guard.listen(host, port)
    with listener:
        captioner = captioner_of(model, **decoding)
        if isinstance(captioner, Captioner) and captioner.raw_images.needs_features:
            captioner.encoder  # noqa: B018 (a model that cannot read images must fail now)
        if not token and not guard.is_loopback(host):
            token = secrets.token_urlsafe()
            log.warning("Clients must give this API key: %s", token)
        app = chat_app(captioner, host, token, queue, client_prompts, allow_origin)
        log.info("Serving at %s/v1", address)
        guard.run(app, listener)
