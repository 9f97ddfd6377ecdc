"""Changing which of a project's columns are its fields."""

from fairseq_fsic.project.catalogue import spelling_in
from fairseq_fsic.project.catalogue_file import read_catalogue
from fairseq_fsic.project.items import Cell, Cells, Item
from fairseq_fsic.project.merging import Snapshot
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.store import Store
from fairseq_fsic.readers.rows import Header, ReadOptions
from fairseq_fsic.text.fields import ONLY
from fairseq_fsic.text.words import tidy


def set_fields(project: Project, reading: ReadOptions) -> None:
    """Each column keeps its texts, whether it is the only field or one of several."""
    store, header = project.store, project.header
    columns = [spelling_in(header, name) for name in reading.caption_columns]
    fields = columns if reading.fields else [ONLY]
    # A heading that the project has never seen is only another table's name for the captions.
    is_other_column = {*columns} <= {*header.columns} - {*header.captions}
    if not columns or (fields == project.fields and not is_other_column):
        return
    # The column of each field, before and after.
    lone = header.captions[0] if header.captions else columns[0]
    before = {field or lone: field for field in project.fields}
    after = dict(zip(columns, fields, strict=False))
    with store.transaction():
        if store["catalogues"]:
            read_catalogue(project)  # while its headings still mean what they did
        items = store.items()
        _add_to_history(store, items, after.keys() - before.keys())
        for item in items:
            _regroup(item, before, after)
        store["fields"] = fields
        if header.columns:
            every = tuple(dict.fromkeys([*header.columns, *columns]))
            store["header"] = Header(every, header.image, tuple(columns))
        _rename_in_records(store, before, after)
        store.save(items, regrouped=True)


def _regroup(item: Item, before: dict[str, str], after: dict[str, str]) -> None:
    """The cell of a column that is no field for now is kept under that column's name."""
    cells = Cells(item.cells)
    cells |= {column: cells.pop(field, Cell()) for column, field in before.items()}
    for column in before.keys() - after.keys():
        item.set_column(column, next(iter(cells[column].texts), ""))
    for column in after.keys() - before.keys():
        if (text := tidy(item.columns.get(column, ""))) and text not in cells[column].texts:
            cells[column].write([text])
        item.set_column(column, "")
    item.cells = Cells({after.get(column, column): cell for column, cell in cells.items()})


def _add_to_history(store: Store, items: list[Item], columns: set[str]) -> None:
    """It has a column's texts only once they are replaced, but a field's from the start."""
    rows = [(i.id, name, tidy(i.columns[name])) for i in items for name in columns & {*i.columns}]
    with store.transaction() as db:
        db.executemany("INSERT INTO history (item, field, text) VALUES (?, ?, ?)", rows)


def _rename_in_records(store: Store, before: dict[str, str], after: dict[str, str]) -> None:
    """So that the history, and each row as it was written or read, speak of the same columns."""
    names = {field: after.get(column, column) for column, field in before.items()}
    names |= {column: after[column] for column in after.keys() - before.keys()}
    with store.transaction() as db:
        rows = db.execute("SELECT id, field FROM history").fetchall()
        changed = [(names[field], number) for number, field in rows if field in names]
        db.executemany("UPDATE history SET field = ? WHERE id = ?", changed)
        for table in ("links", "revisions"):
            rows = db.execute(f"SELECT rowid, snapshot FROM {table}").fetchall()
            changed = [
                (_regrouped(Snapshot.parse(said), before, after).serialized(), number)
                for number, said in rows
            ]
            db.executemany(f"UPDATE {table} SET snapshot = ? WHERE rowid = ?", changed)


def _regrouped(said: Snapshot, before: dict[str, str], after: dict[str, str]) -> Snapshot:
    texts = {column: [tidy(text)] if text else [] for column, text in said.columns.items()}
    texts |= {column: said.texts[field] for column, field in before.items() if field in said.texts}
    drafts = {
        column: said.drafts[field] for column, field in before.items() if field in said.drafts
    }
    # A draft that a catalogue shows in a column that is now the user's is nothing that they wrote.
    shown = {column: next(iter(own), "") for column, own in texts.items()} | drafts | said.columns
    return Snapshot(
        said.image,
        {field: texts[column] for column, field in after.items() if column in texts},
        {field: drafts[column] for column, field in after.items() if column in drafts},
        {column: text for column, text in shown.items() if column not in after},
        {},
    )
