"""Reading and writing the texts of an XMP packet, in IPTC's places. All else in it stays."""

import io
import re
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

_NAMES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
}
_X, _RDF, _DC, _IPTC, _PHOTOSHOP = (f"{{{uri}}}" for uri in _NAMES.values())
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
TITLE, HEADLINE, KEYWORDS = f"{_DC}title", f"{_PHOTOSHOP}Headline", f"{_DC}subject"
DESCRIPTION, ALT_TEXT = f"{_DC}description", f"{_IPTC}AltTextAccessibility"
EXTENDED = f"{_IPTC}ExtDescrAccessibility"
MOST_ALT_TEXT = 250  # characters, by IPTC. Longer text is an extended description
# The place of a field whose name has one of these words.
_BY_NAME = {
    ALT_TEXT: "alt|alttext|alternativtext",
    KEYWORDS: "keywords?|tags?|subjects?|stichw.rter|schlagw.rter",
    HEADLINE: "headline",
    TITLE: "title|titel|titre|t.tulo|name",
    EXTENDED: "extended|long",
    DESCRIPTION: "description|caption|beschreibung",
}
BY_CAMERA = re.compile(
    r"[A-Z <>]*DIGITAL CAMERA[ >]*|SONY DSC|SAMSUNG( \w+)*|DCIM[\\/\d].*|Exif_JPEG\w*|default"
    r"|Created with GIMP|Screenshot|cof|dav|mde|sdr|nor|ptr|rbt|hdr|oznor|bty|btf|edf|fbt|smart"
)


def places_for(kinds: Mapping[str, str]) -> dict[str, str]:
    """Where each field goes, by its name or else its kind. One for which none is left is absent."""
    places: dict[str, str] = {}
    for place, names in _BY_NAME.items():
        named = (f for f in kinds if re.search(rf"(?i)(?<![a-z])({names})(?![a-z])", f))
        if field := next((field for field in named if field not in places), None):
            places[field] = place
    for field, kind in kinds.items():
        free = [KEYWORDS] if kind == "tags" else [DESCRIPTION, EXTENDED]
        if field not in places and (left := [one for one in free if one not in places.values()]):
            places[field] = left[0]
    return places


def xmp_values(packet: bytes | str) -> dict[str, str]:
    """By place, for those that hold something other than a camera's default."""
    root = ElementTree.fromstring(packet.strip(b"\0 \r\n") if isinstance(packet, bytes) else packet)
    values = {}
    for place in _BY_NAME:
        parts = [part for field in root.iter(place) for part in field.iter()]
        parts.sort(key=lambda part: part.get(_LANGUAGE) != "x-default")
        found = [part.text for part in parts] + [part.get(place) for part in root.iter()]
        texts = [t for t in found if t and t.strip() and not BY_CAMERA.fullmatch(t.strip())]
        if texts:
            values[place] = ", ".join(texts) if place == KEYWORDS else texts[0]
    return values


def caption_among(values: Mapping[str, str]) -> str:
    return next((values[one] for one in (DESCRIPTION, ALT_TEXT, EXTENDED) if one in values), "")


def with_values(packet: bytes, values: Mapping[str, str]) -> str:
    """`packet` may be empty. An empty text clears its place. Commas separate the keywords."""
    root, names = Element(f"{_X}xmpmeta"), dict(_NAMES)
    if packet := packet.strip(b"\0 \r\n"):
        root = ElementTree.fromstring(packet)
        names |= dict(pair for _, pair in ElementTree.iterparse(io.BytesIO(packet), ["start-ns"]))
    for prefix, uri in names.items():  # some programs go by the prefixes
        if prefix and not re.fullmatch(r"ns\d+", prefix):
            ElementTree.register_namespace(prefix, uri)
    graph = next(root.iter(f"{_RDF}RDF"), None)
    graph = SubElement(root, f"{_RDF}RDF") if graph is None else graph
    if (subject := graph.find(f"{_RDF}Description")) is None:
        subject = SubElement(graph, f"{_RDF}Description", {f"{_RDF}about": ""})
    for place, text in values.items():
        translations = []
        for one in graph:
            one.attrib.pop(place, None)
            for old in one.findall(place):
                default = next(
                    (li.text for li in old.iter() if li.get(_LANGUAGE) == "x-default"), None
                )
                others = (li for li in old.iter() if li.get(_LANGUAGE, "x-default") != "x-default")
                translations += [li for li in others if li.text and li.text != default]
                one.remove(old)
        if text or translations:
            _add(SubElement(subject, place), as_xml_text(text), translations)
    return ElementTree.tostring(root, "unicode") + "\n"


def as_xml_text(text: str) -> str:
    return re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", "", text)


def _add(field: Element, text: str, translations: list[Element]) -> None:
    if field.tag == HEADLINE:
        field.text = text
    elif field.tag == KEYWORDS:
        bag = SubElement(field, f"{_RDF}Bag")
        for keyword in text.split(", "):
            SubElement(bag, f"{_RDF}li").text = keyword
    else:
        choices = SubElement(field, f"{_RDF}Alt")
        if text:
            SubElement(choices, f"{_RDF}li", {_LANGUAGE: "x-default"}).text = text
        choices.extend(translations)
