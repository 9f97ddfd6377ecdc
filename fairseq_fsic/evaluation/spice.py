"""The Java libraries that SPICE needs besides pycocoevalcap's own, each known by its digest."""

import hashlib
import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.evaluation.java import JavaError, java_version

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "FSIC_SPICE_JARS"
# By their coordinates on Maven Central.
CORENLP = {
    "edu.stanford.nlp:stanford-corenlp:3.6.0": (
        "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742"
    ),
    "edu.stanford.nlp:stanford-corenlp:3.6.0:jar:models": (
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd"
    ),
}
# SPICE writes its results with a JavaScript engine, which Java 15 dropped.
NASHORN = {
    "org.openjdk.nashorn:nashorn-core:15.4": (
        "6f816e84dfd63a81d4eaa7829c08337bbaff3ec683ff3bf6bbd90d017a00dc6f"
    ),
    "org.ow2.asm:asm:7.3.1": "2f67e11ceec819ebd88ddee5300aba699b1cbab2e20c22e97cf027d3be93959b",
    "org.ow2.asm:asm-commons:7.3.1": (
        "87cd8bb3c6bf6bcbb33fca48060c5065f66ebf6a3d7de9bf18bff51bcf156ebc"
    ),
    "org.ow2.asm:asm-tree:7.3.1": (
        "f91a4a8aa868c5c4665bb4fd134019a91f9f8b9216527fba295e3c8b5422b78b"
    ),
    "org.ow2.asm:asm-util:7.3.1": (
        "182128592742ed4883ac82bf205f137b6bfbe1234c68e6feb13759e75a85b729"
    ),
}


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return home.resolve() / "fairseq-fsic" / "spice"


def file_name(coordinates: str) -> str:
    _, name, version, *more = coordinates.split(":")
    return "-".join([name, version, *more[1:]]) + ".jar"


def libraries() -> list[Path]:
    """From the folder that the user names, or else from the cache, which Maven fills."""
    wanted = CORENLP | (NASHORN if java_version() >= 15 else {})
    named = os.environ.get(FOLDER_VARIABLE)
    folder = Path(named).resolve() if named else cache_folder()
    missing = [one for one in wanted if not (folder / file_name(one)).is_file()]
    if missing and (named or not shutil.which("mvn")):
        remedy = "Put" if named else f"Install Maven, or name a folder in {FOLDER_VARIABLE} and put"
        raise JavaError(
            f"{folder} lacks {', '.join(map(file_name, missing))}. {remedy} them there. "
            f"On Maven Central they are {', '.join(missing)}"
        )
    for coordinates, digest in wanted.items():
        path = folder / file_name(coordinates)
        if coordinates in missing:
            _fetch(coordinates, digest, path)
        elif _digest(path) != digest:
            raise JavaError(f"{path} is not the file that its makers published. Remove it")
    return [folder / file_name(one) for one in wanted]


def _fetch(coordinates: str, digest: str, path: Path) -> None:
    log.info("Fetching %s with Maven, for SPICE.", coordinates)
    with tempfile.TemporaryDirectory() as folder:  # in which Maven finds no project
        command = [shutil.which("mvn") or "mvn", "--batch-mode", "--quiet", "dependency:copy"]
        command += [f"-Dartifact={coordinates}", f"-DoutputDirectory={folder}"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        fetched = Path(folder, path.name)
        if done.returncode or not fetched.is_file():
            said = next(iter((done.stdout + done.stderr).strip().splitlines()), "")
            raise JavaError(f"Maven could not fetch {coordinates}: {said[:300]}")
        if _digest(fetched) != digest:
            raise JavaError(f"what Maven fetched as {coordinates} is not what its makers published")
        with replacing(path) as draft:
            shutil.move(fetched, draft)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
