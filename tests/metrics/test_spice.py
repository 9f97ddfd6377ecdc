import hashlib
import shutil

import pytest

from fairseq_fsic.evaluation import spice
from fairseq_fsic.evaluation.java import JavaError
from fairseq_fsic.evaluation.java_jobs import SPICE_PARTS, spice_breakdown
from fairseq_fsic.evaluation.scores import score
from fairseq_fsic.settings import Scoring

MAVEN = """#!/bin/sh
echo "$@" >> {folder}/asked
printf {content} > "${{5#*=}}/parser-1-models.jar"
"""


@pytest.fixture
def maven(tmp_path, monkeypatch):
    """Put a program named mvn alone on the path. It "fetches" a small library."""
    digest = hashlib.sha256(b"sound").hexdigest()
    monkeypatch.setattr(spice, "CORENLP", {"org.example:parser:1:jar:models": digest})
    monkeypatch.setattr(spice, "java_version", lambda: 11)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(spice.FOLDER_VARIABLE, raising=False)

    def maven(content):
        (tmp_path / "mvn").write_text(MAVEN.format(folder=tmp_path, content=content))
        (tmp_path / "mvn").chmod(0o755)

    return maven


def test_maven_fetches_each_library_once_and_only_a_sound_one_is_kept(maven, tmp_path):
    with pytest.raises(JavaError, match=r"Install Maven.*org\.example:parser:1"):
        spice.libraries()
    maven("changed")
    with pytest.raises(JavaError, match="not what its makers published"):
        spice.libraries()
    assert not [*tmp_path.rglob("*.jar")]
    maven("sound")
    (library,) = spice.libraries()
    assert spice.libraries() == [library] and library.read_text() == "sound"
    assert (tmp_path / "asked").read_text().count("-Dartifact=org.example:parser:1:jar:") == 2


def test_a_folder_of_the_users_is_checked_too_and_nothing_is_fetched(maven, tmp_path, monkeypatch):
    maven("sound")
    monkeypatch.setenv(spice.FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(JavaError, match=r"lacks parser-1-models\.jar"):
        spice.libraries()
    (library := tmp_path / "parser-1-models.jar").write_text("changed")
    with pytest.raises(JavaError, match="not the file"):
        spice.libraries()
    library.write_text("sound")
    assert spice.libraries() == [library] and not (tmp_path / "asked").exists()


def test_the_breakdown_skips_images_where_a_category_is_undefined():
    images = [{part: {"f": value} for part in ("All", *SPICE_PARTS)} for value in (0.2, 0.4)]
    images[0]["Color"]["f"] = images[0]["Size"]["f"] = images[1]["Size"]["f"] = None
    found = spice_breakdown(images)
    assert [found[name] for name in ("SPICE", "SPICE_Color")] == pytest.approx([30, 40])
    assert "SPICE_Size" not in found


@pytest.mark.skipif(
    not (shutil.which("java") and [*spice.cache_folder().glob("*-models.jar")]),
    reason="SPICE's 390 MB have not been fetched; `fsic score --spice` does that",
)
def test_spice_counts_the_tuples_of_a_scene():
    # Of (dog) and (dog, brown), the first caption has one, and the wrong (dog, black).
    references = [["a brown dog"], ["a white cat"]]
    found = score(["a black dog", "a white cat"], references, Scoring(spice=True))
    assert [found[name] for name in ("SPICE", "SPICE_Object", "SPICE_Color")] == [75, 100, 50]
