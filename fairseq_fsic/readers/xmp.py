"""Adding a description to an XMP sidecar, and keeping all else that it holds."""

import io
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

_NAMES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
}
_X, _RDF, _DC, _IPTC = (f"{{{uri}}}" for uri in _NAMES.values())
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
MOST_ALT_TEXT = 250  # characters, by IPTC. Longer text is an extended description


def with_description(packet: bytes, caption: str) -> str:
    """`packet` may be empty. It has no description of its own, or only an empty one."""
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
    text = re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", "", caption)  # XML cannot hold these
    fields = {f"{_DC}description": text}
    if len(text) <= MOST_ALT_TEXT:
        fields[f"{_IPTC}AltTextAccessibility"] = text
    elif root.find(f".//{_IPTC}ExtDescrAccessibility") is None:
        fields[f"{_IPTC}ExtDescrAccessibility"] = text
    for name, value in fields.items():
        for one in graph:
            one.attrib.pop(name, None)
            for empty in one.findall(name):
                one.remove(empty)
        choices = SubElement(SubElement(subject, name), f"{_RDF}Alt")
        SubElement(choices, f"{_RDF}li", {_LANGUAGE: "x-default"}).text = value
    return ElementTree.tostring(root, "unicode") + "\n"
