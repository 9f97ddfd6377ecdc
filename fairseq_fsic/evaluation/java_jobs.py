"""What the child process of `java.run` does."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

Corpus = dict[str, list[str]]
SPICE_JAVA = range(8, 15)  # later ones lack the JavaScript engine that writes its results
SPICE_PARTS = ("Relation", "Cardinality", "Attribute", "Size", "Color", "Object")


def ptb(groups: list[list[str]]) -> list[list[str]]:
    """pycocoevalcap's tokeniser, without its wrapper, which writes into site-packages."""
    from pycocoevalcap.tokenizer import ptbtokenizer

    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    texts = [text for group in groups for text in group]
    command = ["java", "-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer"]
    output = subprocess.check_output(
        [*command, "-preserveLines", "-lowerCase"], input="\n".join([*texts, "end"]).encode()
    )
    lines = output.decode().rstrip().split("\n")[:-1]
    if len(lines) != len(texts):
        raise ValueError(f"the tokeniser returned {len(lines)} lines for {len(texts)} captions")
    kept = (
        " ".join(word for word in line.split() if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines
    )
    return [[next(kept) for _ in group] for group in groups]


def meteor(corpora: list[Corpus]) -> dict[str, float]:
    from pycocoevalcap.meteor.meteor import Meteor

    ours, theirs = (  # pipes separate the fields of its protocol
        {image: [text.replace("|", " ") for text in texts] for image, texts in corpus.items()}
        for corpus in corpora
    )
    scorer = Meteor()
    try:
        return {"METEOR": 100 * scorer.compute_score(theirs, ours)[0]}
    except (OSError, ValueError):  # its wrapper keeps Java's own message to itself
        scorer.meteor_p.kill()
        print(
            (scorer.meteor_p.stdout.read() + scorer.meteor_p.stderr.read()).decode(errors="replace")
        )
        raise


def spice(corpora: list[Corpus]) -> dict[str, float]:
    """From a copy in the user's cache, as pycocoevalcap downloads and writes beside its code."""
    from pycocoevalcap import spice as package

    about = subprocess.check_output(["java", "-version"], stderr=subprocess.STDOUT, text=True)
    found = re.search(r'version "(?:1\.)?(\d+)', about)
    if found and int(found[1]) not in SPICE_JAVA:
        raise ValueError(
            f"SPICE needs Java 8 to 14 first on PATH, such as conda-forge's openjdk=11, "
            f"but this is Java {found[1]}"
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fairseq-fsic")
    shutil.copytree(package.__path__[0], cache / "spice", dirs_exist_ok=True)
    sys.path.insert(0, str(cache))
    ours, theirs = corpora
    return spice_breakdown(*import_module("spice.spice").Spice().compute_score(theirs, ours))


def spice_breakdown(total: float, images: list[dict[str, Any]]) -> dict[str, float]:
    """A category's F-score is a mean over the images for which it is defined."""
    scores = {"SPICE": 100 * float(total)}
    for part in SPICE_PARTS:
        if defined := [image[part]["f"] for image in images if not math.isnan(image[part]["f"])]:
            scores[f"SPICE_{part}"] = 100 * fmean(defined)
    return scores


def main(job: str, exchange: Path) -> None:
    jobs: dict[str, Any] = {"PTB": ptb, "METEOR": meteor, "SPICE": spice}
    try:
        exchange.write_text(json.dumps(jobs[job](json.loads(exchange.read_text()))))
    except Exception as error:
        print((getattr(error, "output", None) or b"").decode(errors="replace"))
        print(f"\n{type(error).__name__}: {error}", flush=True)
        os._exit(1)  # METEOR's destructor would wait for its lock for ever


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
