"""The text of a caption that a shop or a web editor saved as HTML."""

import html
import re
from html.parser import HTMLParser

_BLOCKS = "p div h1 h2 h3 h4 h5 h6 ul ol li table tr td th blockquote".split()
_TAGS = "|".join([*_BLOCKS, *"a b i u em strong span sub sup font".split()])
# A lone "<b>" may be what a picture shows, so it takes an element that is closed, or a break.
_MARKUP = re.compile(rf"<({_TAGS})(\s[^<>]*)?>.*</\1>|<br\s*/?>", re.IGNORECASE | re.DOTALL)
_ENTITY = re.compile(r"&(#\d+|#x[0-9a-f]+|[a-z]+\d*);", re.IGNORECASE)


def without_markup(text: str) -> str:
    """Any other text comes back unchanged."""
    if "<" in text and _MARKUP.search(text):
        parser = _Text()
        parser.feed(text.replace("\\n", " "))  # WooCommerce spells out its line breaks
        parser.close()
        return re.sub(r"\s*\n\s*", "\n", "".join(parser.parts))
    return _ENTITY.sub(lambda found: html.unescape(found[0]), text) if "&" in text else text


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden = False

    def handle_starttag(self, tag: str, attributes: object) -> None:
        self.hidden = tag in ("script", "style")
        self.parts.append("\n" if tag in ("br", "li", "tr") else " " * (tag in _BLOCKS))

    def handle_endtag(self, tag: str) -> None:
        self.hidden = False
        self.parts.append("\n" if tag in ("li", "tr") else " " * (tag in _BLOCKS))

    def handle_data(self, data: str) -> None:
        self.parts.append("" if self.hidden else re.sub(r"\s+", " ", data))
