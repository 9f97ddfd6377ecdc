"""Caption images with the model in this folder: python caption.py IMAGE_OR_FOLDER...

It needs only `pip install onnxruntime numpy pillow`, and `pi-heif` for HEIC.
"""

import json
import math
import os
import re
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is on by default, and is read at the import
onnxruntime = import_module("onnxruntime")
with suppress(ImportError):
    import_module("pi_heif").register_heif_opener()

BOS, PAD, EOS, UNK = range(4)
Tokens = list[int]
Vector = tuple[list[dict[tuple[int, ...], float]], int]  # weighted n-grams by n, and the length


class Captioner:
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        onnxruntime.disable_telemetry_events()
        self.start, self.step = (
            onnxruntime.InferenceSession(folder / f"{name}.onnx") for name in ("start", "step")
        )
        self.config = json.loads((folder / "onnx.json").read_bytes())
        self.settings, self.memory = self.config["settings"], dict(np.load(folder / "memory.npz"))
        self.seen = Counter(
            gram
            for ids in self.memory.get("tokens", ())
            for grams in self._grams(ids)
            for gram in grams
        )
        self.groups: dict[int, dict[tuple[int, ...], int]] = defaultdict(dict)
        if "grams" in self.memory:  # counts of groups of captions, in place of the captions
            grams = [tuple(i for i in row if i != PAD) for row in self.memory["grams"].tolist()]
            self.seen.update(dict(zip(grams, self.memory["frequencies"].tolist(), strict=True)))
            for group, gram, count in self.memory["counts"].tolist():
                self.groups[group][grams[gram]] = count

    def caption(self, path: str) -> str:
        steps, image = self.config["preprocessing"], ImageOps.exif_transpose(Image.open(path))
        if image.mode.startswith(("I", "F")):
            raise ValueError("convert it to 8 bits first")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        resize = ImageOps.fit if steps["crop"] else Image.Image.resize
        method = Image.Resampling[steps["interpolation"].upper()]
        pixels = np.asarray(resize(image.convert("RGB"), (steps["size"],) * 2, method))
        direction, *state = self.start.run(None, {"pixels": pixels[None]})
        found = self._search(state)
        best = found[np.argmax(self._merits(found, direction[0])) if self.memory else 0]
        text = self.config["joiner"].join(self.config["symbols"][i] for i in best[:-1])
        text = text.translate(str.maketrans("\u2581\ufdd0\ufdd1", " \u2581\u2585"))
        return re.sub(" ?\ufdd2 ?", "\n", " ".join(text.split()))

    def _search(self, state: list[np.ndarray]) -> list[Tokens]:
        beam, longest, lenpen = (
            self.settings[f"decode_{n}"] for n in ("beam", "max_len", "lenpen")
        )
        names = [one.name for one in self.step.get_inputs()]
        alive, scores, done = np.array([[BOS]]), np.zeros(1), list[tuple[float, Tokens]]()
        for length in range(longest + 1):
            inputs = dict(zip(names, [alive[:, -1:], *state], strict=True))
            log_probs, *state = self.step.run(None, inputs)
            totals = scores[:, None] + log_probs
            totals[:, self.config["unwritten"]] = -math.inf
            ended = totals[:, EOS].copy() if length else np.zeros(0)
            totals[:, : None if length == longest else UNK + 1] = -math.inf
            chosen = np.argpartition(-totals, min(beam, totals.size) - 1, None)[:beam]
            parent, token = np.divmod(chosen, totals.shape[1])
            scores = totals[parent, token]
            bar = np.sort(np.concatenate([scores, ended]))[-len(scores)]
            for row in np.flatnonzero((ended >= bar) & (ended > -math.inf)):
                done.append((ended[row] / (length + 1) ** lenpen, [*alive[row, 1:], EOS]))
            done = sorted(done, reverse=True)[:beam]
            kindest = max((length + 2) ** lenpen, (longest + 1) ** lenpen)
            if len(done) == beam and scores.max() / kindest <= done[-1][0]:
                break
            alive, state = np.column_stack([alive[parent], token]), [part[parent] for part in state]
        return [tokens for _, tokens in done]

    def _merits(self, found: list[Tokens], direction: np.ndarray) -> np.ndarray:
        ours, weight = list(map(self._vector, found)), self.settings["rerank_consensus"]
        consensus = np.zeros(len(ours))
        if weight or self.settings["rerank"] == "candidates":
            consensus += [sum(_cider(a, b) for b in ours if b is not a) for a in ours]
        if self.settings["rerank"] == "candidates":
            return consensus
        order = np.argsort(-self.memory["keys"] @ (direction @ self.memory["basis"]))
        retrieved = (self._by_captions if "tokens" in self.memory else self._by_groups)(ours, order)
        return retrieved + weight * consensus / max(1, len(ours) - 1)

    def _by_captions(self, ours: list[Vector], order: np.ndarray) -> np.ndarray:
        rows = order[: self.settings["rerank_neighbours"]]
        theirs = [self._vector(self.memory["tokens"][row]) for row in rows]
        ranks = 1 / (16 + np.arange(len(theirs)))
        return np.array([[_cider(a, b) for b in theirs] for a in ours]) @ ranks / ranks.sum()

    def _by_groups(self, ours: list[Vector], order: np.ndarray) -> np.ndarray:
        deals, reach, usual = map(self.config["pooling"].get, ("deals", "reach", "group"))
        reach *= self.settings["rerank_neighbours"]
        merits, ranks, before = np.zeros(len(ours)), 1e-18, 0.0
        for group in order[: deals * reach // usual + 1]:
            if before >= reach:
                break
            size, having = self.memory["sizes"][group], self.groups[group]
            rank = size / deals / (16 + before + size / deals / 2)
            for i, (vector, length) in enumerate(ours):
                cosines = (
                    sum(
                        self._rarity(gram) ** 2 * having[gram]
                        for gram in own.keys() & having.keys()
                    )
                    / max(1e-18, math.hypot(*own.values()) * size * norm)
                    for own, norm in zip(vector, self.memory["norms"][group], strict=True)
                )
                gap = length - self.memory["lengths"][group]
                merits[i] += rank * sum(cosines) * math.exp(-(gap**2) / 72)
            ranks, before = ranks + rank, before + size / deals
        return merits / ranks

    def _rarity(self, gram: tuple[int, ...]) -> float:
        total = self.memory["total"] if "total" in self.memory else len(self.memory["tokens"])
        return math.log(total / max(1, self.seen[gram]))

    def _grams(self, ids: Tokens) -> list[Counter[tuple[int, ...]]]:
        folded = np.where(np.equal(ids, EOS), EOS, self.memory["folded"][ids])
        words = folded[folded != PAD].tolist()
        return [Counter(zip(*(words[i:] for i in range(n)), strict=False)) for n in range(1, 5)]

    def _vector(self, ids: Tokens) -> Vector:
        grams = self._grams(ids)
        weighted = [{g: count * self._rarity(g) for g, count in some.items()} for some in grams]
        return weighted, grams[0].total()


def _cider(ours: Vector, theirs: Vector) -> float:
    cosines = (
        sum(min(a[gram], b[gram]) * b[gram] for gram in a.keys() & b.keys())
        / max(1e-18, math.hypot(*a.values()) * math.hypot(*b.values()))
        for a, b in zip(ours[0], theirs[0], strict=True)
    )
    return sum(cosines) * math.exp(-((ours[1] - theirs[1]) ** 2) / 72)


def main(names: list[str]) -> int:
    captioner, status = Captioner(), 0
    for given in map(Path, names):
        inside = [
            p for p in given.rglob("[!.]*") if p.suffix.lower() in captioner.config["suffixes"]
        ]
        for path in sorted(inside) if given.is_dir() else [given]:
            try:
                print(path, captioner.caption(str(path)).replace("\n", "\\n"), sep="\t")
            except (OSError, ValueError) as error:
                print(f"Skipped {path}: {error}", file=sys.stderr)
                status = 2
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
