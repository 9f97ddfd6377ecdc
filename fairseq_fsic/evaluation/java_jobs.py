"""What the child process of `java.run` does."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from fairseq_fsic.evaluation.java import java_version
from fairseq_fsic.evaluation.spice import cache_folder

Corpus = dict[str, list[str]]
_OPENED = ("lang", "math", "net", "nio", "text", "util", "util.concurrent")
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


def spice(given: list[Any]) -> dict[str, float]:
    """Without pycocoevalcap's wrapper, which downloads over plain HTTP into site-packages."""
    from pycocoevalcap import spice as package

    ours, theirs, libraries = given
    images = [{"image_id": key, "test": ours[key][0], "refs": theirs[key]} for key in ours]
    classes = os.pathsep.join([str(Path(package.__path__[0], "spice-1.0.jar")), *libraries])
    # Its cache of parsed sentences reaches into Java's own classes.
    opened = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in _OPENED]
    command = ["java", "-Xmx8G", *(opened if java_version() > 8 else []), "-cp", classes]
    (cache := cache_folder() / "parsed").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        captions, results = Path(folder, "captions.json"), Path(folder, "results.json")
        captions.write_text(json.dumps(images))
        command += ["edu.anu.spice.SpiceScorer", str(captions), "-out", str(results)]
        subprocess.run([*command, "-cache", str(cache), "-subset", "-silent"], check=True)
        return spice_breakdown([image["scores"] for image in json.loads(results.read_bytes())])


def spice_breakdown(images: list[dict[str, Any]]) -> dict[str, float]:
    """A category's F-score is a mean over the images for which it is defined."""
    scores = {}
    for name, part in {"SPICE": "All", **{f"SPICE_{part}": part for part in SPICE_PARTS}}.items():
        if defined := [image[part]["f"] for image in images if image[part]["f"] is not None]:
            scores[name] = 100 * fmean(defined)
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
