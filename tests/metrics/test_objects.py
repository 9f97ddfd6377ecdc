import json

import pytest

from fairseq_fsic import InputError
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.evaluation.objects import Objects
from tests.commands import fsic, refused

WORDS = {"dog": "dog", "puppy": "dog", "hot dog": "hot dog", "bus": "bus", "bench": "bench"}


def written(tmp_path, present, words=WORDS):
    (path := tmp_path / "objects.json").write_text(json.dumps({"words": words, "present": present}))
    return path


def test_a_count_by_hand(tmp_path):
    known = Objects(written(tmp_path, {"a.jpg": ["dog", "bus"], "b.jpg": ["hot dog"], "c.jpg": []}))
    captions = ["A puppy and a Dog by two buses.", "Hot dogs on benches, and a bus", "A doge"]
    assert known.scores(["x/a.jpg", "b.jpg", "c.jpg"], captions, [["puppy"], ["benches"], []]) == (
        pytest.approx(
            {
                "wrong_objects": 100 / 3,
                "right_objects": 1,
                "wrong_flagged": 50,
                "right_flagged": 100 / 3,
            }
        )
    )


@pytest.mark.parametrize("present", [[], {"a.jpg": 3}, {"a.jpg": "dog"}, {"a.jpg": ["Dog"]}])
def test_a_file_that_would_be_miscounted_is_refused(tmp_path, present):
    with pytest.raises(InputError, match=r"objects\.json"):
        Objects(written(tmp_path, present))


def test_evaluate_counts_them_and_names_an_image_that_is_missing(data, run, tmp_path):
    names = [entry.name for entry in PreparedData(data).split("test").entries]
    command = ["evaluate", run, data, "--out", tmp_path / "results.json", "--objects"]
    assert names[-1] in refused(*command, written(tmp_path, {name: [] for name in names[:-1]}))
    path = written(tmp_path, {name: [] for name in names}, {"circle": "circle"})
    found = fsic(*command, path, "--json").json
    captions = [one["caption"] for one in json.loads((tmp_path / "results.json").read_text())]
    assert found["wrong_objects"] == pytest.approx(100 * sum("circle" in c for c in captions) / 9)
