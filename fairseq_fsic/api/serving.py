import logging
import secrets
from dataclasses import replace

from fairseq_fsic.captioners.base import open_captioner
from fairseq_fsic.settings import ServeSettings, command
from fairseq_fsic.tutor.tutor import Tutor
from fairseq_fsic.web import guard
from fairseq_fsic.web.chat import chat_app

log = logging.getLogger(__name__)


@command(ServeSettings, "model")
def serve(settings: ServeSettings) -> None:
    """Answer OpenAI's clients until interrupted. Beyond loopback, there is always a token."""
    listener, address = guard.listen(settings.host, settings.port)
    with listener:
        captioner, token = open_captioner(settings.model, settings), settings.token
        captioner.load_encoder()  # a model that cannot read images must fail now
        if not token and not guard.is_loopback(settings.host):
            token = secrets.token_urlsafe()
            log.warning("Clients must give this API key: %s", token)
        if isinstance(captioner, Tutor):
            log.info("The images that clients send go to %s.", captioner.agreement.place)
        app = chat_app(captioner, replace(settings, token=token))
        log.info("Serving at %s/v1", address)
        guard.run(app, listener)
