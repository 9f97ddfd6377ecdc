"""All that exists in order to open what earlier releases stored. No other file knows an old format.

Each function runs as a file is opened, and gives what today's release would have stored.
"""

import hashlib
import json
import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_fsic.common.digests import digest_of
from fairseq_fsic.common.formats import DATABASE, MANIFEST, VERSIONS, is_data_set
from fairseq_fsic.text.fields import ONLY

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from fairseq_fsic.data.cache import Cache
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.encoders.hub import ModelPlace
    from fairseq_fsic.models.pretrained.tower import Tower
    from fairseq_fsic.project.items import Item
    from fairseq_fsic.project.project import Project

Record = dict[str, Any]

# Data sets


def manifest(stored: Record) -> Record:
    """Up to version 2, it did not record where it was made. Up to version 3, it had one field."""
    return {"made_at": None, "fields": [ONLY]} | stored


def missing_array(data: "PreparedData", name: str) -> "np.ndarray | None":
    """Up to version 2, the corpus was kept only as tokens."""
    if data.manifest["format_version"] > 2 or name not in ("text.npy", "text_starts.npy"):
        return None
    import numpy as np

    tokens, offsets = (np.load(data.path / file) for file in ("tokens.npy", "offsets.npy"))
    texts = [text for entry in data.parts["train"].entries for text in entry.captions]
    for row in data.unpaired_caption_rows:
        texts.append(data.own_vocabulary.decode(tokens[offsets[row] : offsets[row + 1]].tolist()))
    if name == "text.npy":
        return np.frombuffer("".join(texts).encode(), np.uint8)
    return np.cumsum([0, *(len(text.encode()) for text in texts)])


def inputs_as_recorded(stored: Record, *features: Any) -> dict[str, str]:
    """Up to version 2, it knew given features by their place and their date."""
    if stored["format_version"] > 2:
        return {}
    stamps = (
        repr(path and (Path(path).resolve(), Path(path).stat().st_mtime_ns)) for path in features
    )
    return {"given features": hashlib.sha256("".join(stamps).encode()).hexdigest()[:32]}


def token_store(data: Path, tower: "Tower", cache: "Cache") -> None:
    """Version 1 had one folder for a model, and one array for an image."""
    spec = tower.vocabulary.spec
    if spec.lead != " " or not (data / "tokens-1").is_dir():  # it served only the models of then
        return
    import numpy as np
    import torch

    name, is_local = spec.source.name, Path(spec.source.name).is_absolute()
    dates = (
        sorted(f.stat().st_mtime_ns for f in Path(name).glob("*.safetensors")) if is_local else []
    )
    key = digest_of([name, None if is_local else spec.source.revision, *dates])
    for file in (data / "tokens-1" / key).glob("*.npy"):
        if not cache.has(file.stem):
            seen = {"pooler_output": [torch.tensor(np.load(file))]}
            cache.write(file.stem, tower.with_output(tower.vocabulary.blank, seen))


# Checkpoints and exports


def model_record(stored: Record) -> Record:
    """Up to version 4, a model had one form, some of whose rules training has since taken over."""
    from fairseq_fsic.text.form import Form

    record: Record = {"second": None, "learned": "", "rare": None, "validation": None} | stored
    record = {"paired_losses": [], "has_fitted": False, **record}
    if "forms" not in record:
        form, known = record.pop("form", None) or {}, {one.name for one in fields(Form)}
        record["forms"] = {ONLY: {name: value for name, value in form.items() if name in known}}
    return record | {"second": record["second"] and model_record(record["second"])}


def pretrained_spec(stored: Record, source: "ModelPlace") -> Record:
    """Up to version 2, only the model was recorded, and it was always asked in this way."""
    if "prompt" in stored:
        return {
            name: value for name, value in stored.items() if name not in ("squash", "whole_softmax")
        }
    ends = json.loads(source.file("generation_config.json").read_bytes()).get("eos_token_id")
    end = ends[-1] if isinstance(ends, list) else ends
    return {"prompt": "Write a short caption.", "resolution": 0, "lead": " ", "end": end}


def weights(stored: Mapping[str, "Tensor"], rerank: bool, prefix: str = "") -> dict[str, "Tensor"]:
    import torch

    found = dict(stored)
    # Version 3 could hold a second adapter, `start`, which took the teachers' place to rerank.
    for name in [name for name in stored if name.startswith(f"{prefix}start.members.")]:
        start = found.pop(name)
        if rerank:
            found[name.replace("start.", "teachers.", 1)] = start
    # Up to version 4, a lookup model had a decoder, which it never used.
    member = f"{prefix}teachers.members.0."
    is_lookup = [name for name in stored if name.startswith(member)] == [f"{member}logits"]
    for name in stored:
        if is_lookup and re.match(rf"{prefix}(teachers|students)\.", name):
            del found[name]
    # Earlier models lack some of what is measured from the data. It stays empty.
    for model in (
        name.removesuffix("space.mean") for name in stored if name.endswith("space.mean")
    ):
        later = [
            f"familiarity.{name}"
            for name in ("mean", "axes", "topics", "captions", "weights", "least")
        ]
        if f"{model}memory.keys" in stored:
            later.append("memory.owners")
        for name in later:
            found.setdefault(model + name, torch.zeros(0, dtype=torch.long))
    return found


# Runs

_GONE_FLAGS = ("fold", "keep-start", "lesson-preference", "pseudo-search", "pseudo-temperature")
_FAIRSEQS = {
    "common": "seed",
    "dataset": "batch_size batch_size_valid",
    "optimization": "max_update lr clip_norm",
    "checkpoint": "best_checkpoint_metric",
    "lr_scheduler": "warmup_updates lr_period_updates lr_shrink",
    "optimizer": "weight_decay decay_style clip_value beta2",
}


def plan(run: Path) -> Record | None:
    """Up to version 4, a run had no plan. None if its last step has not begun."""
    from fairseq_fsic.models.checkpoint import find_checkpoint, read_checkpoint

    if not any(run.glob("checkpoint*.pt")):
        return None
    cfg = read_checkpoint(find_checkpoint(run))["cfg"]
    options = (
        json.loads((run / "recipe.json").read_bytes()) if (run / "recipe.json").exists() else {}
    )
    if (run / "flags.json").exists():
        record = json.loads((run / "flags.json").read_bytes())
        flags, given = record["recipe"] | record["given"], record["given"]
    else:
        flags, given = _flags_in(cfg), {}
    if flags["arch"] == "fsic_pretrained":  # the usual base was once another
        flags.setdefault("pretrained-model", cfg["model"]["pretrained_model"])
    places = {
        "second-decoder": cfg["model"].get("second_decoder"),
        "labels": cfg["task"].get("labels"),
    }
    inputs = {name: f"stages/{Path(place).name}" for name, place in places.items() if place}
    for file in sorted(run.glob("stages/lessons*.json")):  # as version 3 called its labels
        inputs["labels"] = f"stages/labels-{file.stem.removeprefix('lessons')}.json"
        old = json.loads(file.read_bytes())
        (run / inputs["labels"]).write_text(
            json.dumps({"data": old["tutor"], "images": old["images"]})
        )
    flags = {name: value for name, value in flags.items() if name not in _GONE_FLAGS}
    steps = [
        {
            "kind": "train",
            "folder": ".",
            "flags": flags,
            "inputs": inputs,
            "summary": "Go on training",
        }
    ]
    if hold_out := options.get("hold_out", 0):
        steps[0]["role"], scored = "final", f"stages/{Path(cfg['task']['start_from']).name}"
        steps.insert(0, {"kind": "train", "folder": scored, "flags": flags})
    own = {"recipe": options.get("recipe", ""), "scale": options.get("scale"), "hold_out": hold_out}
    return own | {"steps": steps, "given": given}


def _flags_in(cfg: Record) -> Record:
    """Up to version 2, only its checkpoint had a run's flags."""
    from fairseq_fsic.common.host import require_fairseq
    from fairseq_fsic.training.recipes import PASSING

    require_fairseq()
    from fairseq_fsic.tasks.config import TaskSettings

    parts = {
        name: part if isinstance(part, dict) else vars(part)
        for name, part in cfg.items()
        if part and name[0] != "_"
    }
    values: Record = {
        name: parts[group].get(name) for group in _FAIRSEQS for name in _FAIRSEQS[group].split()
    }
    values |= {one.name: parts["task"].get(one.name) for one in fields(TaskSettings)}
    values |= parts["criterion"] | parts["model"]
    values |= {
        "arch": values["_name"],
        **{name: parts[name]["_name"] for name in ("optimizer", "lr_scheduler")},
    }
    if values["lr_scheduler"] != "cosine":
        values["lr_period_updates"] = None
    else:  # its --max-update may have been a pause
        end = int(values["lr_period_updates"]) + values["warmup_updates"]
        if values["distill_after_updates"] >= values["lr_period_updates"]:  # which then follows
            end += -end % values["updates_per_epoch"]
        values["max_update"] = max(values["max_update"], end)
    flags = {
        name.replace("_", "-"): v[0] if isinstance(v, list) else v for name, v in values.items()
    }
    return {
        name: value
        for name, value in flags.items()
        if value not in (None, "") and not name.startswith(("-", "data", *PASSING))
    }


# Projects


def is_first_project(path: Path, surely: bool = False) -> bool:
    """Version 1 had only data sets with their runs, or the page's database.

    `prepare` and `train` by hand can leave the same folders, so `surely` asks for nothing else.
    """
    if (path / "review.sqlite").is_file():
        return True
    if not ((path / "data" / MANIFEST).is_file() and (path / "run").is_dir()):
        return False
    names = {file.name for file in path.iterdir()}
    is_ours = all(re.fullmatch(r"(data|run)(-\d+)?(\..+)?|captions\.csv.*|\..*", n) for n in names)
    return not surely or (is_ours and not names.isdisjoint(["captions.csv", "data-2"]))


def is_earlier_project(folder: Path) -> bool:
    if not _has_database(folder):
        return is_first_project(folder)
    with (folder / DATABASE).open("rb") as file:
        return 0 < int.from_bytes(file.read(64)[60:]) < VERSIONS["project"]  # SQLite's user_version


def project(new: "Project") -> None:
    """Fill an empty database from what its folder has. Nothing there is changed or moved."""
    with new.store.transaction():
        if _has_database(new.folder):
            _second_project(new)
        else:
            _first_project(new)


def _has_database(folder: Path) -> bool:
    """An upgrade that was killed may have left an empty one."""
    return (folder / DATABASE).exists() and (folder / DATABASE).stat().st_size > 0


@contextmanager
def _reading(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as db:
        db.row_factory = sqlite3.Row
        yield db


def _facts(db: sqlite3.Connection) -> Record:
    return {row["name"]: json.loads(row["value"]) for row in db.execute("SELECT * FROM facts")}


def _second_project(new: "Project") -> None:
    from fairseq_fsic.project.items import Item, Photo
    from fairseq_fsic.project.models import Model, save_model

    store = new.store
    with _reading(new.folder / DATABASE) as db:
        facts, photos, items = _facts(db), dict[Any, Photo](), {}
        for name in facts.keys() & {"photos", "folders", "header", "port"}:
            store[name] = facts[name]
        positions = {number: rank for rank, number in enumerate(facts.get("order", []))}
        for row in db.execute("SELECT * FROM items ORDER BY id"):
            photo = Photo(
                os.fsdecode(row["name"]), row["stamp"], row["digest"], bool(row["missing"])
            )
            item = items[row["id"]] = Item(photos.setdefault((photo.name, photo.digest), photo))
            item.columns, item.context = json.loads(row["cells"]), json.loads(row["context"])
            item.listed, item.given_id, item.split = row["listed"], row["given_id"], row["split"]
            item.position = positions.get(row["id"])
            _take_texts(item, row, row["author"])
            cell = item.cells[ONLY]
            cell.unfamiliar, cell.problem = row["unfamiliar"] and True, row["problem"]
            cell.columns_read = list(item.context) if cell.drafts else []
            cell.dispute([row["other_version"]] if row["other_version"] else [])
            photo.thumbnail = _thumbnail(new.photos / photo.name, photo.stamp, row["look"])
        _save_with_history(
            new, items, db.execute("SELECT item, at, caption FROM edits ORDER BY id")
        )
        _take_seen(new, items, db.execute("SELECT * FROM seen ORDER BY item"))
    for name, source in facts.get("sources", {}).items():
        row = (name, json.dumps(source["place"]), source["role"], json.dumps(source["reading"]))
        store.query("INSERT INTO sources (name, place, role, reading) VALUES (?, ?, ?, ?)", *row)
    for model in facts.get("models", []):
        kind = "lookup" if model["kind"] == "lookup" else "trained"
        save_model(store, Model(**model | {"kind": kind, "base": model["kind"]}))
    store["model"] = facts.get("current")
    if learning := facts.get("learning"):
        encoder = learning.pop("preparing").get("encoder")
        store["learning"] = learning | {"encoder": encoder}
    if catalogue := facts.get("catalogue"):
        store["catalogues"] = {"captions.csv": [catalogue["digest"], None]}
    if "tutor" in facts:
        _take_tutor(new, facts)


def _take_texts(item: "Item", row: sqlite3.Row, author: str | None) -> None:
    from fairseq_fsic.project.items import Draft

    cell, item.skipped, item.place = item.cells[ONLY], bool(row["skipped"]), row["place"]
    cell.texts = [row["caption"], *json.loads(row["others"])] if row["caption"] else []
    cell.drafts = [Draft(one["text"], one["doubtful"]) for one in json.loads(row["drafts"])]
    cell.author, cell.confidence = author, row["confidence"]


def _thumbnail(file: Path, stamp: str | None, look: str | None) -> bytes | None:
    """Version 2 kept only 16 x 16 pixels, which must do if the file has changed since."""
    from PIL import Image

    from fairseq_fsic.project.looks import THUMBNAIL, thumbnail_of
    from fairseq_fsic.project.photos import stamp_of
    from fairseq_fsic.readers.images import as_jpeg

    if not look:
        return None
    if stamp_of(file) == stamp:
        return thumbnail_of(file)
    small = Image.frombytes("RGB", (16, 16), bytes.fromhex(look.split()[-1]))
    return as_jpeg(small.resize((THUMBNAIL, THUMBNAIL)), THUMBNAIL)


def _save_with_history(new: "Project", items: Mapping[int, "Item"], edits: sqlite3.Cursor) -> None:
    store, rows = new.store, [row for row in map(tuple, edits) if row[0] in items and row[2]]
    store.save(items.values())
    for number, at, text in rows:
        store.query("DELETE FROM history WHERE item = ? AND text = ?", items[number].id, text)
        store.query(
            "INSERT INTO history (item, field, text, at) VALUES (?, '', ?, ?)",
            items[number].id,
            text,
            at,
        )


def _take_seen(new: "Project", items: Mapping[int, "Item"], seen: sqlite3.Cursor) -> None:
    """What each file said of an item. The catalogue's rows had no keys."""
    from fairseq_fsic.project.catalogue import FILE, Layout
    from fairseq_fsic.project.merging import Snapshot

    headings = Layout(new).given
    for source, number, value in (row for row in seen if row["item"] in items):
        (listed, captions, cells), item = json.loads(value), items[number]
        columns = {name: text for name, text in cells.items() if name in headings}
        if source == FILE:  # where a column is called like one of ours, it recorded ours
            columns |= {n: item.columns.get(n, "") for n in headings if headings[n] != n}
        drafts = {ONLY: cells["draft"]} if "draft" in cells and not captions else {}
        others = {ONLY: [[cells["other_version"]]]} if "other_version" in cells else {}
        said = Snapshot(listed, {ONLY: captions}, drafts, columns, others).serialized()
        if source == FILE:
            row = (f"old {number}", item.id, listed, said)
            new.store.query(
                "INSERT INTO revisions (key, item, image, snapshot) VALUES (?, ?, ?, ?)", *row
            )
        else:
            new.store.query("INSERT INTO links VALUES (?, ?, ?, 0, 0)", source, item.id, said)


def _take_tutor(new: "Project", facts: Record) -> None:
    """A dry run recorded a tutor too. Only one that has written drafts was agreed to."""
    from fairseq_fsic.project.models import Model, save_model
    from fairseq_fsic.tutor.address import Address
    from fairseq_fsic.tutor.agreement import propose

    address, asked = Address(*facts["tutor"]), facts.get("asked", {})
    agreement, _ = propose(
        new, address, [new.locate(place) for place in new.store["folders"]], None
    )
    if asked.get("context") is not None:
        agreement.columns = [name.strip() for name in asked["context"].split(",") if name.strip()]
    agreement.prompt, agreement.parallel = asked.get("prompt") or "", asked.get("parallel")
    agreement.keep_form = asked.get("keep-form") != "off"
    number = max((one.number for one in new.models()), default=0) + 1
    model = Model(
        number, "tutor", address.name, finished=_date(new.folder / DATABASE), tutor=agreement
    )
    if new.store.count("instr(cells, ?)", json.dumps(model.author)):
        model.learned = new.store.count("captioned")
        save_model(new.store, model)
        if facts.get("writer") == "tutor":
            new.store["model"] = number


def _first_project(new: "Project") -> None:
    from fairseq_fsic.data.dataset import PreparedData
    from fairseq_fsic.project.models import Model, save_model

    folder, store = new.folder, new.store
    ends = (f"-{number}" if number > 1 else "" for number in count(1))
    rounds = list(takewhile(lambda end: is_data_set(folder / f"data{end}"), ends))
    sets = [PreparedData(folder / f"data{end}") for end in rounds]
    for number, (end, data) in enumerate(zip(rounds, sets, strict=True), 1):
        if date := _finished(run := folder / f"run{end}"):
            learned = data.counts["paired_images"]
            save_model(
                store,
                Model(number, run=run.name, data=data.path.name, learned=learned, finished=date),
            )
            store["model"] = number
    if (folder / "review.sqlite").exists():
        with _reading(folder / "review.sqlite") as db:
            _take_page(new, db, sets)
    else:
        if place := sets[-1].place_now(sets[-1].manifest["images"]):
            store["photos"] = new.place_of(Path(place))
        _take_data_set(new, sets[-1], ("train", "unpaired", "valid", "test"))
    columns = dict.fromkeys(column for item in store.items() for column in item.columns)
    store["header"] = [["image", "caption", *columns], "image", ["caption"]]
    store["folders"] = [new.place_of(new.photos)]


def _finished(run: Path) -> str | None:
    """A round that was stopped is no model."""
    from fairseq_fsic.models.checkpoint import read_checkpoint, updates_done

    if not (last := run / "checkpoint_last.pt").is_file():
        return None
    state = read_checkpoint(last)
    limits = state["cfg"]["optimization"]
    is_whole = limits["stop_time_hours"] > 0 or updates_done(state) >= limits["max_update"]
    return _date(last) if is_whole else None


def _date(file: Path) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(file.stat().st_mtime))


def _take_data_set(new: "Project", data: "PreparedData", parts: tuple[str, ...]) -> None:
    """With no stamp, each file is compared with its digest when it is next followed."""
    from fairseq_fsic.project.items import Item, Photo
    from fairseq_fsic.readers.folders import name_in

    known, root = {photo.name: photo for photo in new.store.photos()}, new.photos
    for part in parts:
        for entry in data.parts[part].entries:
            name = name_in(root, entry.path) if entry.path else entry.name
            photo = known.setdefault(
                name, Photo(name, None, entry.digest, not (root / name).is_file())
            )
            for caption in entry.captions or [""]:
                item = Item.of(photo)
                item.cells[ONLY].texts = [caption] if caption else []
                item.columns, item.context = entry.context, entry.context
                item.split = part if part in ("valid", "test") else None
                new.store.save([item])


def _take_page(new: "Project", db: sqlite3.Connection, sets: list["PreparedData"]) -> None:
    from fairseq_fsic.project.items import Item, Photo
    from fairseq_fsic.project.photos import stamp_of

    facts, items = _facts(db), {}
    for name in facts.keys() & {"photos", "port"}:
        new.store[name] = facts[name]
    digests = {
        e.name: e.digest for data in sets for part in data.parts.values() for e in part.entries
    }
    for row in db.execute("SELECT * FROM images WHERE version OR NOT missing"):
        name = os.fsdecode(row["name"])
        stamp, digest = stamp_of(new.photos / name), digests.get(name)
        item = items[row["id"]] = Item(Photo(name, None if digest else stamp, digest, not stamp))
        item.columns = item.context = json.loads(row["context"])
        _take_texts(item, row, "an earlier model" if json.loads(row["drafts"]) else None)
    _save_with_history(new, items, db.execute("SELECT image, at, caption FROM edits ORDER BY id"))
    for data in sets:
        if data.path.name == facts.get("began_with"):
            _take_data_set(new, data, ("valid", "test"))
