"""No training caption can be read or rebuilt from an export, unless the user asks for that."""

import base64
import json
import math
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fairseq_fsic import Captioner
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.retrieval import pooled
from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.text.symbols import EOS, PAD
from tests import oracle, tiny
from tests.commands import fsic, inputs, refused
from tests.preparation.test_given_features import stored, write_matrix

NAME = "Zyxquorva"
# All of its words are common, and only their order is its own.
SENTENCE = "left circle white there red of triangle with black the green side"
SMALL = "--width 16 --scale 0.02"


@pytest.fixture(scope="module")
def planted(data, scenes, tmp_path_factory):
    """The name is in every caption of one image. The sentence is a pair, and repeated as text."""
    own = shutil.copytree(scenes, tmp_path_factory.mktemp("planted") / "scenes")
    with (own / "pairs.csv").open("a") as pairs:
        pairs.writelines(
            f"pairs-0.png,{NAME} {verb} a red circle\n" for verb in ("drew", "has", "sees")
        )
        pairs.write(f"pairs-1.png,{SENTENCE}\n")
    with (own / "unpaired-captions.txt").open("a") as corpus:
        corpus.writelines(
            [f"a circle by {NAME}\n", *[f"{SENTENCE}\n"] * 3, f"{SENTENCE.upper()}!\n"]
        )
    texts = [
        line.split(",")[-1]
        for name in ("pairs.csv", "unpaired-captions.txt")
        for line in (own / name).read_text().splitlines()
    ]
    width, random = len(stored(data)["test-0.png"]), np.random.default_rng(0)
    matrix = write_matrix(own / "texts.npy", {text: random.normal(size=width) for text in texts})
    fsic(
        "prepare",
        *inputs(own),
        "--encoder",
        "pixels",
        "--text-features",
        matrix,
        "--out",
        own.parent / "data",
    )
    return PreparedData(own.parent / "data")


def leaks(folder, run, data):
    """What of the planted text is found in the files, as text, as tokens or as an embedding."""
    found, arrays = set(), []
    for file in folder.iterdir():
        content = file.read_bytes()
        if file.name == "model.json" and (second := json.loads(content)["second"]):
            content += base64.b64decode(second["vocabulary_base64"])
        found |= {"text" for part in (NAME[:5], NAME[-5:], SENTENCE) if part.encode() in content}
        if file.suffix in (".safetensors", ".npz"):
            arrays += (np.load(file) if file.suffix == ".npz" else load_file(file)).values()
    vocabularies = (data.vocabulary, Captioner.load(run).interface.vocabulary)
    triples = [
        v.encode(text) for v in vocabularies for text in (SENTENCE, f"{NAME} drew", f"by {NAME}")
    ]
    triples = {tuple(ids[i : i + 4]) for ids in triples for i in range(len(ids) - 3)}
    rows = [row for row in range(len(data.unpaired_caption_rows)) if data.caption(row) == SENTENCE]
    texts = data.text_features(
        np.arange(data.counts["paired_captions"] + data.counts["unpaired_captions"])
    )
    texts = texts / np.linalg.norm(texts.astype(float), axis=1, keepdims=True)
    own = texts[rows[0]] - texts.mean(0)
    for array in map(np.asarray, arrays):
        if array.ndim == 2 and array.dtype.kind == "i" and array.shape[1] >= 4:
            windows = np.lib.stride_tricks.sliding_window_view(array, 4, 1).reshape(-1, 4)
            found |= {"tokens" for window in windows.tolist() if tuple(window) in triples}
        elif array.ndim == 2 and len(array) and array.shape[1] == len(own):
            cosines = (
                array
                @ own
                / np.linalg.norm(array.astype(float), axis=1).clip(1e-9)
                / np.linalg.norm(own)
            )
            found |= {"embedding"} if cosines.max() > 0.9 else set()
    return found


@pytest.mark.parametrize(
    "flags",
    [
        f"--recipe fast {SMALL}",
        f"--recipe aligned {SMALL} --retrieve-by text",
        f"--recipe paper-tiny {SMALL} --inner-steps 1",
        f"--recipe distilled {SMALL}",
        "--recipe best --scale 0.05 --decode-beam 2",
        "--recipe best --scale 0.05 --decode-beam 2 --rerank none",
    ],
    ids=["fast", "aligned", "paper", "distilled", "best", "best without reranking"],
)
def test_a_planted_sentence_and_name_are_in_no_default_export(planted, tiny_model, tmp_path, flags):
    run, large = tmp_path / "run", "best" in flags or "distilled" in flags
    model = ["--pretrained-model", tiny_model()] * large
    fsic("train", planted.path, "--save-dir", run, "--cpu", *flags.split(), *model)
    fsic("export", run, "--out", tmp_path / "model", *["--onnx"] * ("aligned" in flags))
    assert leaks(tmp_path / "model", run, planted) == set()
    assert Captioner.load(tmp_path / "model").caption(planted.split("test").entries[0].path)
    fsic("export", run, "--out", tmp_path / "whole", "--with-captions")
    assert leaks(tmp_path / "whole", run, planted) >= {"text"} | (
        {"tokens", "embedding"} if "aligned" in flags else set()
    )


def test_lookup_is_exported_only_with_its_captions(data, tmp_path):
    fsic("train", data, "--save-dir", tmp_path / "run", "--recipe", "lookup")
    message = refused("export", tmp_path / "run", "--out", tmp_path / "model")
    assert "nothing but its training captions" in message and "--with-captions" in message
    assert not (tmp_path / "model").exists()


def test_export_reports_the_score_of_what_it_ships(data, run, tmp_path):
    printed = fsic("export", run, "--out", tmp_path / "model").out
    for model, words in ((tmp_path / "model", "it scores CIDEr"), (run, "the run")):
        out = tmp_path / "results.json"
        score = fsic("evaluate", model, data, "--split", "valid", "--json", "--out", out).json[
            "CIDEr"
        ]
        assert f"{words} {score:.1f} [" in printed


def grams_of(tokens):
    ids = oracle.unpad(tokens)
    return Counter(tuple(ids[i : i + n]) for n in range(1, 5) for i in range(len(ids) - n + 1))


def test_pooled_counts_and_merits_equal_plain_ones():
    torch.manual_seed(0)
    memory, tokens, owners = CaptionMemory(), tiny.captions(90, 6, 7), torch.arange(20) // 4
    folded = torch.tensor([PAD, PAD, EOS, PAD, 4, 5, 6])
    memory.fill(
        tokens, torch.nn.functional.normalize(torch.randn(90, 3)), torch.eye(3), folded, owners
    )
    found, bags, source = (
        pooled.PooledCaptions.of(memory),
        list(map(grams_of, tokens)),
        pooled.sources(tokens, owners),
    )
    for i in range(90):
        assert {int(source[j]) for j in range(90) if tokens[j].equal(tokens[i])} == {int(source[i])}

    def shared(rows):
        having = {gram: [i for i in rows if gram in bags[i]] for row in rows for gram in bags[row]}
        return {
            gram: len(own)
            for gram, own in having.items()
            if len({int(source[i]) for i in own}) >= 3
        }

    deals = [pooled.groups_of(memory.keys, source, seed) for seed in range(3)]
    groups = [
        [i for i in range(90) if own[i] == g] for keys, own in deals for g in range(len(keys))
    ]
    assert min(len({int(source[i]) for i in rows}) for rows in groups) >= 5
    spelled = [tuple(oracle.unpad(row)) for row in found.grams]
    common = shared(range(90))
    assert dict(zip(spelled, found.frequencies.tolist(), strict=True)) == common
    counts = {(g, gram): n for g, rows in enumerate(groups) for gram, n in shared(rows).items()}
    assert {(g, spelled[row]): n for g, row, n in found.counts.tolist()} == counts

    def rarity(gram):
        return math.log(90 / common.get(gram, 1))

    def norm(bag, n):
        return math.hypot(*(count * rarity(gram) for gram, count in bag.items() if len(gram) == n))

    def merit(candidate, g):
        bag, rows, cosines = grams_of(candidate), groups[g], []
        for n in range(1, 5):
            dot = sum(
                rarity(gram) ** 2 * counts.get((g, gram), 0) for gram in bag if len(gram) == n
            )
            cosines.append(dot and dot / norm(bag, n) / sum(norm(bags[i], n) for i in rows))
        gap = len(oracle.unpad(candidate)) - np.mean([len(oracle.unpad(tokens[i])) for i in rows])
        return 10 * np.mean(cosines) * math.exp(-(gap**2) / 72)

    candidates, direction, ranks, before = (
        tiny.captions(5, 6, 7),
        torch.tensor([[1.0, 0, 0]]),
        {},
        0,
    )
    for g in found.keys[:, 0].argsort(descending=True).tolist():
        if before < 2 * 8:
            ranks[g] = len(groups[g]) / 3 / (16 + before + len(groups[g]) / 6)
        before += len(groups[g]) / 3
    wanted = [
        sum(w * merit(one, g) for g, w in ranks.items()) / sum(ranks.values()) for one in candidates
    ]
    assert found.cider_with_neighbours(candidates[None], direction, 8)[0].tolist() == pytest.approx(
        wanted, 1e-3
    )
    assert min(wanted) > 0


@pytest.mark.parametrize("flags", [[], ["--with-captions"]])
def test_no_export_tells_whether_a_file_was_learned(run, tmp_path, flags):
    digests = Captioner.load(run).interface.learned
    fsic("export", run, "--out", tmp_path / "model", "--no-score", *flags)
    content = b"".join(file.read_bytes() for file in (tmp_path / "model").iterdir())
    assert digests and not any(digest[:8].encode() in content for digest in digests)
    assert not Captioner.load(tmp_path / "model").interface.learned
