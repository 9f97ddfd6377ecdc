"""What a spreadsheet does to the catalogue is no correction, and loses none."""

import csv
import io
import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from fairseq_fsic.cli.main import main
from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.common.errors import InputError
from fairseq_fsic.project.catalogue import SPARE
from fairseq_fsic.project.catalogue_file import write_catalogue
from fairseq_fsic.project.respelling import corrected
from fairseq_fsic.tutor.chat import image_part
from tests.commands import ROOT, call, fsic
from tests.project.folders import (
    QUICK,
    captions,
    draft_all,
    item_of,
    rewrite,
    rows_of,
    swap,
    taken_in,
    textures_in,
    typed,
    without,
    write_rows,
    write_table,
)
from tests.tutor.mock import images_in, reply, tutor_server

TABLE = Path("project/captions.csv")
LEARN = "learn photos --pairs pairs.csv --out project".split()
RESPELLED = """
007 > 7; 12.50 > 12,5; 12.50 > 12.5; 12.50 > Dez 50; 1.5 > 01. Mai; 1,234.5 > 1234.5; +49 > 49
4006381333931 > 4,00638E+12; 4006381333931 > 4.01E+12; 1234567890123456789 > 1234567890123450000
48.858370123456 > 48.85837012; 0.00001 > 1E-05; 1E5 > 1.00E+05; 5% > 5.00%; $5 > $5.00
true > TRUE; true > WAHR; false > FAUX; 3-4 > 03. Apr; 3-4 > 4-Mar; 1/2 > 01.02.2027
2025-03-04 > 3/4/2025; 2025-03-04 > 04.03.25; 03/04/2025 > 3/4/2025; May 2020 > May-20
May 2020 > 01.05.2020; 2025-03-04 14:30:15 > 3/4/2025 14:30; 14:30 > 02:30:00 PM; 9:05 > 09:05:00
Ёлка > ????; Łódź 🙂 > Lódz ??; =Best > #NAME?
"""
CORRECTED = """
7 > 007; 12.50 > 12.05; 4006381333931 > 4006381333932; 1234567890123456789 > 1234567890123456788
123456789012345 > 123456789012346; 1.26 > 1.3; true > FALSE; 3-4 > 4-3; 3-4 > 3-5; 3-4 > 3-4-5-6
2025-03-04 > 2025-04-03; 2025-03-04 > 3/5/2025; May 2020 > 3 May 2020; 14:30 > 14:30:15
Ёлка > Елка; Who > Who?; 2 cats > 2 dogs; May > March
"""


def pairs_in(text):
    return [pair.split(" > ") for line in text.strip().split("\n") for pair in line.split("; ")]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("written", "read"), pairs_in(RESPELLED))
def test_a_respelling_is_no_correction(written, read):
    assert corrected(written, read) == written


@pytest.mark.parametrize(("written", "read"), pairs_in(CORRECTED))
def test_a_correction_is_no_respelling(written, read):
    assert corrected(written, read) == read


def test_a_corrected_cell_keeps_the_letters_that_ansi_lost():
    assert corrected("A cup with Ёлка on it.", "A mug with ???? on it.") == "A mug with Ёлка on it."


@contextmanager
def learned(case):
    """It gives a function that repeats the command, and returns the requests that this made."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "cases" / case, ".", dirs_exist_ok=True)
    replies = json.loads(Path("replies.json").read_text("utf-8"))
    names = {image_part(file)["image_url"]["url"]: file.name for file in Path("photos").iterdir()}

    def answer(body):
        name = names.get("".join(images_in(body)[-1:]))
        return reply(body, replies.get(name, replies["*"]))

    with tutor_server(answer) as (flags, requests):

        def learn():
            requests.clear()
            fsic(*LEARN, *flags)
            return requests

        learn()
        yield learn


@pytest.mark.parametrize("case", ["resaved-by-excel", "saved-as-ansi"])
def test_only_the_hat_is_corrected_and_nothing_is_asked_again(case):
    with learned(case) as learn:
        before = rows_of(TABLE)
        shutil.copy("saved-by-excel.csv", TABLE)
        assert learn() == []
    *others, hat = after = rows_of(TABLE)
    assert others == before[:-1]
    assert (hat["caption"], hat["written_by"]) == ("Dark green felt hat on a hook.", "person")
    for given, row in zip(rows_of(Path("pairs.csv")), after, strict=True):
        assert without(given, "caption").items() <= row.items()


def test_replace_all_changes_drafts_and_no_model_overwrites_them():
    with learned("replace-all") as learn:
        TABLE.write_bytes(TABLE.read_bytes().replace(b"Grey", b"Gray"))
        assert learn() == learn() == []
    found = {row["image"]: (row["caption"], row["written_by"]) for row in rows_of(TABLE)}
    assert found["a.png"] == ("Gray wool socks on a line.", "big (tutor)")
    assert found["b.png"] == ("Gray socks folded in a box.", "big (tutor)")


def test_every_address_is_spelled_as_it_was_given():
    with learned("several-urls-in-a-cell") as learn:
        assert learn() == []
    given = [url for row in rows_of(Path("pairs.csv")) for url in row["Images"].split(", ")]
    assert [row["Images"] for row in rows_of(TABLE)] == given


AWKWARD = [
    *zip(
        ("image", "0.png", "1.png", "2.png", "3.png"),
        ("caption", 'A "red" mug; big', "Чашка, 杯子 🙂\nin two lines", "1984", "- a dash"),
        ("sku", "007", "1E5", "00", "12"),
        ("barcode", "4006381333931", "1234567890123456789", "0.000001", "48.858370123456789"),
        ("price", "12.50", "1,5", "1.000", "9.90"),
        ("sold", "true", "FALSE", "wahr", ""),
        ("age", "1-2", "3/4", "14:30", "3.4"),
        ("date", "2025-03-04", "04.03.2025", "May 2020", "2025-03-04 14:30:15"),
        ("note", "=1+1", "+49 30 1", "'quoted", "@you"),
        ("size", "-3", "5%", "1/2", "$5"),
        strict=True,
    )
]


def shop(*drafts):
    photos = textures_in(Path.cwd(), 6)
    project = taken_in(photos, pairs := write_table(Path("pairs.csv"), *AWKWARD))
    draft_all(project, *drafts or ["A draft of {}"])
    write_catalogue(project)
    return lambda *more: taken_in(photos, [pairs, *more])


def soffice(file, kind, *options):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    profile = f"-env:UserInstallation={Path('profile').resolve().as_uri()}"
    call(
        "soffice", profile, "--headless", *options, "--convert-to", kind, "--outdir", "saved", file
    )


def set_locale(locale):
    (folder := Path("profile/user")).mkdir(parents=True)
    (folder / "registrymodifications.xcu").write_text(
        '<oor:items xmlns:oor="http://openoffice.org/2001/registry">'
        '<item oor:path="/org.openoffice.Setup/L10N"><prop oor:name="ooSetupSystemLocale">'
        f"<value>{locale}</value></prop></item></oor:items>"
    )


@pytest.mark.parametrize(
    ("locale", "language", "separator", "truth"),
    [("en-US", 1033, ",", "TRUE"), ("de-DE", 1031, ";", "WAHR")],
)
def test_a_round_trip_through_libreoffice(locale, language, separator, truth):
    learn = shop()
    before = rows_of(TABLE)
    TABLE.write_bytes(TABLE.read_bytes().replace(b"A draft of 4.png", "Geändert".encode(), 1))
    set_locale(locale)
    # UTF-8, and with dates and other special numbers detected, as Excel does.
    saving = f"csv:Text - txt - csv (StarCalc):{ord(separator)},34,76"
    soffice(TABLE, saving, f"--infilter=CSV:44,34,76,1,,{language},false,true")
    saved = rows_of(Path(shutil.copy("saved/captions.csv", TABLE)))
    assert saved[0]["sku"] == "7" and truth in [row["sold"] for row in saved]
    project = learn()
    after = rows_of(TABLE)
    assert (after[4]["caption"], after[4]["written_by"]) == ("Geändert", "person")
    assert after[:4] + after[5:] == before[:4] + before[5:]
    assert project.store.value("SELECT COUNT(*) FROM history") == 4 + 1


def test_a_copy_as_a_workbook_knows_its_photographs_too():
    learn = shop()
    rewrite(Path(shutil.copy(TABLE, "copy.csv")), lambda row: {"accepted": row["image"] == "4.png"})
    soffice("copy.csv", "xlsx", "--infilter=CSV:44,34,76")
    swap(Path("photos"), "4.png", "5.png")
    project = learn("saved/copy.xlsx")
    assert captions(project) == {row[0]: row[1] for row in AWKWARD[1:]} | {
        "5.png": "A draft of 4.png"
    }
    assert project.store.count() == 6


@pytest.mark.parametrize("line", ["```", "---", ",,,", ""])
def test_our_own_catalogue_is_read_whatever_its_drafts_say(line):
    learn = shop("Two files:\nIMG_1.jpg, IMG_2.jpg\n<b>bold</b>")
    before = TABLE.read_bytes()
    assert [row["size"] for row in rows_of(TABLE)][:1] == ["-3"]
    TABLE.write_bytes(before.replace(b"\r\n", b",\r\n") + f"{line}\n".encode())
    assert learn().store.count() == 6 and TABLE.read_bytes() == before


def test_a_column_that_is_gone_says_nothing():
    learn = shop("A sign says <b>bold</b>")
    item = item_of(project := learn(), "0.png")
    item.cells[""].write(["First <b>one</b>", "Second"])
    project.store.save([item])
    before = rows_of(write_catalogue(project))
    for gone in (
        ["caption 2"],
        ["draft"],
        ["draft", "written_by", "row_key"],
        ["caption"],
        ["sku"],
    ):
        write_rows(TABLE, [without(row, *gone) for row in before])
        learn()
        assert rows_of(TABLE) == before, gone


def test_columns_that_are_sorted_without_the_keys_mislead_nobody():
    learn = shop()
    rows, mine = rows_of(TABLE), captions(learn())
    rows[1]["caption"] = mine["1.png"] = "Чашка, 杯子 🙂\nin three lines"
    keys = [{name: row[name] for name in ("draft", "row_key")} for row in reversed(rows)]
    write_rows(TABLE, [row | key for row, key in zip(rows, keys, strict=True)])
    assert captions(project := learn()) == mine
    assert (project.store.count(), project.store.count("disputed")) == (6, 0)


def test_a_row_that_is_copied_for_another_image_leaves_its_original():
    learn = shop()
    rows, mine = rows_of(TABLE), captions(learn())
    write_rows(TABLE, [rows[0] | {"image": "5.png", "caption": "Mine"}, *rows[:5]])
    assert captions(learn()) == mine | {"5.png": "Mine"}


def test_a_catalogue_that_is_no_utf_8_is_refused_and_stays():
    learn = shop("Un café")
    TABLE.write_bytes(saved := TABLE.read_text("utf-8-sig").encode("cp1252", "replace"))
    with pytest.raises(InputError, match="Save it as CSV in UTF-8"):
        learn()
    assert TABLE.read_bytes() == saved


def test_an_excel_that_expects_semicolons_gets_them_from_then_on():
    """It takes each line for a cell, which it cuts at a semicolon."""
    learn = shop()
    typed(project := learn(), "1.png", "One line")
    before = rows_of(write_catalogue(project))
    lines = TABLE.read_text("utf-8-sig").replace("A draft of 4.png", "Mine", 1).splitlines()
    cells = [line.split(";") for line in lines]
    with TABLE.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([*own, ""][:2] for own in cells)
    assert captions(learn())["4.png"] == "Mine"
    assert TABLE.read_text("utf-8-sig").startswith("image;caption;")
    assert [row for row in rows_of(TABLE) if row["image"] != "4.png"] == before[:4] + before[5:]


def test_a_catalogue_that_excel_holds_gets_a_spare_and_both_are_read(monkeypatch):
    learn, replace = shop(), Path.replace

    def held(path, target):
        if target.name == TABLE.name:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", held)
        typed(project := learn(), "0.png", "On the page")
        spare = write_catalogue(project)
    assert (spare.name, rows_of(spare)[0]["caption"]) == (SPARE, "On the page")
    rewrite(spare, lambda row: {"caption": "In the spare"} if row["image"] == "4.png" else None)
    rewrite(TABLE, lambda row: {"caption": "In Excel"} if row["image"] == "5.png" else None)
    learn()
    found = [rows_of(TABLE)[number]["caption"] for number in (0, 4, 5)]
    assert found == ["On the page", "In the spare", "In Excel"] and not spare.exists()


def test_output_that_is_redirected_on_windows_takes_any_text(monkeypatch):
    photos = textures_in(Path.cwd(), 2)
    (photos / "0.txt").write_text("Чашка 杯子", "utf-8")
    fsic("learn", photos, "--out", "project", *QUICK)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    monkeypatch.setattr(sys, "argv", ["fsic", "caption", "project", "photos/1.png"])
    with pytest.raises(SystemExit, match="0"):
        main()
    sys.stdout.flush()
    assert "Чашка 杯子" in printed.getvalue().decode()


def test_an_empty_folder_is_replaced_as_windows_allows(monkeypatch):
    replace = Path.replace

    def as_on_windows(path, target):
        if target.is_dir():
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    (out := Path("out")).mkdir()
    with replacing(out) as draft:
        draft.mkdir()
        (draft / "model.json").touch()
    assert (out / "model.json").exists()


def test_the_users_columns_may_be_called_like_ours_or_like_each_other():
    photos = textures_in(Path.cwd(), 2)
    header = ("image", "caption", "caption2", "remark", "set name", "set_name")
    pairs = write_table(Path("pairs.csv"), header, ("0.png", "Mine", "a", "b", "c", "d"))
    taken_in(photos, pairs, caption_column=["caption"])
    rewrite(TABLE, lambda row: {"caption": "Changed"} if row["image"] == "0.png" else None)
    item = item_of(taken_in(photos, pairs, caption_column=["caption"]), "0.png")
    assert item.cells[""].texts == ["Changed"]
    assert item.columns == dict(zip(header[2:], "abcd", strict=True))
