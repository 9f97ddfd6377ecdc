"""A large model writes the catalogue. Mocks stand for what real servers do."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

import fairseq_fsic as api
from fairseq_fsic.project.project import Project
from fairseq_fsic.text.form import Form
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.tutor.answers import UnusableError, caption_in
from fairseq_fsic.tutor.chat import Reply
from fairseq_fsic.web.chat import chat_app
from tests.commands import checkpoint, fsic, refused
from tests.project.folders import photos_in, rewrite, rows_of, write_table
from tests.serving.servers import ask, messages, running, until
from tests.tutor import mock
from tests.tutor.mock import error, images_in, is_probe, reply, tutor_server, usual

LEARN = ["learn", "photos", "--pairs", "pairs.csv", "--out", "project"]
TABLE = Path("project/captions.csv")


@pytest.fixture(autouse=True)
def folder(scenes, tmp_path, monkeypatch):
    """Nine captioned images and five others."""
    monkeypatch.chdir(tmp_path)
    photos_in(tmp_path, scenes, 14)
    rows = [(f"{i}.png", f"shape {i} of mine" * (i < 9), f"town {i}", f"K-{i}7") for i in range(14)]
    write_table(tmp_path / "pairs.csv", ("image", "caption", "place", "key"), *rows)


def drafts():
    return {row["image"]: row["draft"] for row in rows_of(TABLE) if row["draft"]}


def real(requests):
    return [body for body in requests if not is_probe(body)]


def about(body, number):
    return f'"town {number}"' in json.dumps(body["messages"][-1]).replace("\\", "")


def test_it_is_tried_writes_the_catalogue_and_is_not_asked_twice():
    with tutor_server() as (flags, requests):
        printed = fsic(*LEARN, *flags)
        assert (
            printed.err.count("\n  yours: shape") == 3 and "5 images will take about" in printed.err
        )
        assert (
            len(set(drafts().values())) == 5 and rows_of(TABLE)[-1]["written_by"] == "big (tutor)"
        )
        assert not [*Path("project").glob("run*")] and len(real(requests)) == 3 + 5
        for body in real(requests)[:3]:  # the trial shows it no answer
            (number,) = [i for i in range(9) if about(body, i)]
            assert f"shape {number} " not in json.dumps(body)
        last, sent = requests[-1], json.dumps(requests)
        assert len(images_in(last)) == 5 and all(
            f"shape {i} of mine" in json.dumps(last) for i in range(9)
        )
        assert (
            "about 4 words" in last["messages"][0]["content"]
            and "K-" not in sent
            and ".png" not in sent
        )
        assert len({json.dumps(body["messages"][:-1]) for body in real(requests)[3:]}) == 1

        count, before = len(requests), drafts()
        rewrite(
            TABLE, lambda row: {"caption": "not a drawing"} if row["image"] == "9.png" else None
        )
        Path("project/instructions.txt").write_text("# unsent\nName the colours.")
        assert "--rewrite" in fsic(*LEARN, *flags).err and len(requests) == count
        fsic(*LEARN, *flags, "--rewrite")
        system = requests[-1]["messages"][0]["content"]
        assert f"Draft: {before['9.png']}\nCorrected: not a drawing" in system
        assert system.endswith("Name the colours.") and "unsent" not in system

        count = len(requests)
        assert before["10.png"] in fsic("caption", "project", "photos/10.png").out
        with running(chat_app(api.Captioner.load("project"), "127.0.0.1", None, 4, False)) as url:
            body = {"messages": messages(Path("photos/11.png").read_bytes())}
            found = ask(f"{url}/v1/chat/completions", body)[1]["choices"][0]["message"]
        assert found["content"] == before["11.png"] and len(requests) == count


def test_the_user_can_look_before_paying():
    with tutor_server() as (flags, requests):
        assert "Every request starts so" in fsic(*LEARN, *flags, "--dry-run").err and not requests
        fsic(*LEARN, *flags, "--tutor-images", 0)
        api.learn(
            "pairs.csv",
            unpaired_images="photos",
            out="project",
            tutor=flags[1],
            confirm=lambda: False,
        )
        assert len(real(requests)) == 3 and not drafts()
        assert "Add --student" in refused(*LEARN, *flags, "--lr", 0.1)
    with tutor_server(models=("a", "b")) as (flags, _):
        assert "--tutor-model: a, b" in refused(*LEARN, *flags)
    assert "Is the server running?" in refused(*LEARN, *flags)


def test_nothing_goes_where_the_user_did_not_send_it(monkeypatch, tmp_path):
    secrets = {
        "OPENAI_API_KEY": "sk-for-openai",
        "OPENAI_ORG_ID": "org-mine",
        "OPENAI_CUSTOM_HEADERS": "X-Pass: word",
    }
    for name, value in (secrets | {"MINE": "key-for-this-one"}).items():
        monkeypatch.setenv(name, value)
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "SecretCam"})
    Image.new("RGB", (3000, 1500), "red").save("photos/turned.jpg", exif=exif)
    with tutor_server() as (flags, requests), tutor_server() as (other, others):
        fsic(*LEARN, *flags)
        assert {*requests[0]["headers"]}.isdisjoint(
            ["authorization", "openai-organization", "x-pass"]
        )
        sent = [base64.b64decode(images_in(body)[-1].partition(",")[2]) for body in real(requests)]
        assert (512, 1024) in [Image.open(io.BytesIO(one)).size for one in sent]
        assert not any(b"SecretCam" in one for one in sent)
        printed = fsic(
            *LEARN, *flags, "--tutor-key-env", "MINE", "--rewrite", "--prompt", "Be brief."
        )
        assert requests[-1]["headers"]["authorization"] == "Bearer key-for-this-one"
        fsic("caption", "project", "photos/0.png", *other)
        assert others and not any("authorization" in body["headers"] for body in others)
        files = [*tmp_path.rglob("*"), *Path(os.environ["XDG_STATE_HOME"]).rglob("*")]
        assert not any(b"key-for-this-one" in file.read_bytes() for file in files if file.is_file())
        assert "key-for-this-one" not in printed.err

        count = len(others)
        shutil.copytree("project", "strangers")
        assert (
            "nothing is sent" in refused("caption", "strangers", "photos/1.png")
            and len(others) == count
        )
        with tutor_server(lambda _: error(307, "", Location=f"{other[1]}/chat/completions")) as (
            flags,
            _,
        ):
            assert "answered 307" in refused(*LEARN, *flags, "--rewrite") and len(others) == count
    with tutor_server(lambda _: error(401, "key-for-this-one is wrong")) as (flags, _):
        assert "[the key] is wrong" in refused(
            *LEARN, *flags, "--tutor-key-env", "MINE", "--rewrite"
        )
    assert "plain http" in refused(*LEARN, "--tutor", "http://me:word@127.0.0.1:1/v1")


def drops_the_oldest(body):
    """As Ollama does, here with room for three images."""
    kept = body["messages"]
    while mock.tokens_of(kept) > 1900:
        kept = kept[:1] + kept[2:]
    return reply(body, mock.caption_for(body), tokens=mock.tokens_of(kept))


def reads_one_image(body):
    extra = mock.IMAGE_TOKENS * (len(images_in(body)) - 1)
    return reply(body, mock.caption_for(body), tokens=mock.tokens_of(body["messages"]) - extra)


def refuses_two_images(body):
    return (
        error(400, "At most 1 image(s) may be provided in one request.")
        if images_in(body)[1:]
        else usual(body)
    )


def counts_nothing(body):
    return 200, usual(body)[1] | {"usage": None}


def refuses_options(body):
    if "max_tokens" in body:
        return error(
            400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        )
    wrong = [name for name in ("temperature", "reasoning_effort") if name in body]
    return error(400, f"Unsupported value: '{wrong[0]}'") if wrong else usual(body)


def always_thinks(body):
    return reply(body, "", "length", reasoning="Hm.") if body["max_tokens"] < 2000 else usual(body)


def thinks_aloud(body):
    return reply(body, f'<think>Is it a cat?</think>\nCaption: "{mock.caption_for(body)}"')


seen = Counter()


def is_busy_at_first(body):
    key = json.dumps(body)
    seen[key] += 1
    return error({1: 429, 2: 503}[seen[key]], "Later") if seen[key] < 3 else usual(body)


@pytest.mark.parametrize(
    ("server", "images"),
    [
        (drops_the_oldest, 2),
        (reads_one_image, 1),
        (refuses_two_images, 1),
        (counts_nothing, 5),
        (refuses_options, 5),
        (always_thinks, 5),
        (thinks_aloud, 5),
        (is_busy_at_first, 5),
    ],
)
def test_requests_are_fitted_to_the_server(server, images):
    with tutor_server(server) as (flags, requests):
        printed = fsic(*LEARN, *flags)
    assert len(images_in(requests[-1])) == images and "n" not in requests[-1]
    assert ("keeps only so much" in printed.err) == (images < 5)
    assert all(f"shape {i} of mine" in json.dumps(requests[-1]) for i in range(9))
    assert {text[:16] for text in drafts().values()} == {"a drawing called"} and len(drafts()) == 5


def test_one_bad_image_stops_nothing_and_a_blind_server_stops_at_once():
    def answer(body):
        bad = {
            9: reply(body, None, refusal="No."),
            10: error(400, "Bad image"),
            11: reply(body, "a dr", "length"),
        }
        return next((bad[number] for number in bad if about(body, number)), usual(body))

    Path("photos/12.png").write_bytes(b"broken")
    with tutor_server(answer) as (flags, _):
        assert "4 images got no caption" in fsic(*LEARN, *flags).err
    remarks = [row["remark"] for row in rows_of(TABLE)[9:]]
    assert [*drafts()] == ["13.png"] and all(
        map(str.__contains__, remarks, ("refused", "Bad image", "cut off", "not an image"))
    )
    blind = error(500, "image input is not supported - hint: you may need to provide the mmproj")
    with tutor_server(lambda _: blind) as (flags, requests):
        assert "a model that reads images" in refused(*LEARN, *flags, "--tutor-model", "other")
    assert not real(requests)


def test_requests_run_side_by_side_and_a_kill_loses_no_answer():
    together, released = threading.Barrier(5), threading.Event()

    def answer(body):
        if any(about(body, i) for i in range(9, 14)) and not released.is_set():
            together.wait(60)
            released.wait(120) if about(body, 10) else None
        return usual(body)

    with tutor_server(answer) as (flags, requests):
        with subprocess.Popen([sys.executable, "-m", "fairseq_fsic", *LEARN, *flags]) as process:
            until(lambda: len(real(requests)) == 8)
            until(
                lambda: (
                    len(Project(Path("project")).store.query("SELECT * FROM answers"))
                    == len(requests) - 1
                )
            )
            process.kill()
        released.set()
        count = len(requests)
        fsic(*LEARN, *flags)
    assert len(drafts()) == 5 and [about(body, 10) for body in requests[count:]] == [True]


def test_a_student_learns_the_tutors_captions_and_writes_the_rest(tiny_model):
    student = [
        "--pretrained-model",
        tiny_model(),
        *"--encoder pixels --device cpu --decode-beam 2 --scale 0.2".split(),
    ]
    with tutor_server() as (flags, requests):
        printed = fsic(*LEARN, *flags, "--tutor-images", 3, *student)
        assert (
            "On 3 held-out images" in printed.err
            and "The student, with the tutor's too" in printed.err
        )
        assert Counter(row["written_by"][-9:] for row in rows_of(TABLE)[9:]) == {
            "g (tutor)": 3,
            "(model 2)": 2,
        }
        labels = json.loads(Path("project/run-2/stages/labels-0.json").read_text())["images"]
        assert {own[0][0] for _, own in labels} == {
            text for text in drafts().values() if "called" in text
        }
        assert checkpoint(Path("project/run"))["cfg"]["task"]["labels"]
        ranks = [checkpoint(Path(f"project/run-{n}"))["cfg"]["model"]["lora_rank"] for n in (1, 2)]
        assert ranks == [8, 16]
        count = len(requests)
        assert "Training on" not in fsic(*LEARN, *flags, "--tutor-images", 3, *student).err
        assert isinstance(api.Captioner.load("project"), api.Captioner) and len(requests) == count


def test_a_model_of_transformers_is_asked_in_the_same_way(tiny_model):
    from fairseq_fsic.tutor.address import Address
    from fairseq_fsic.tutor.asking import Asking
    from fairseq_fsic.tutor.prompt import image_part

    asking = Asking(Address.named(tiny_model()), None, device="cpu", precision="float32")
    image, text = image_part("photos/0.png"), {"type": "text", "text": "Say <image>."}
    one, two = (asking.ask([{"role": "user", "content": [text, *[image] * n]}], 3) for n in (1, 2))
    assert two.tokens_in > one.tokens_in > 0 and (one.end, one.tokens_out) == ("length", 3)


LONG = "A red circle lies on the left of a black background, and a small blue square is above it."


@pytest.mark.parametrize(
    ("form", "answer", "caption"),
    [
        (Form(opening="ohwx style,"), "Here is the caption:\nA dog.", "ohwx style, A dog."),
        (Form("json"), '```json\n{"a": 1}\n```', '{"a": 1}'),
        (Form("tags", sorted_tags=True), "tree, dog, tree", "dog, tree"),
        (Form(), 'A sign says "I cannot help".', 'A sign says "I cannot help".'),
        (Form("json"), "{'a': 1}", None),
        (Form(), "I'm sorry, but I can't help with that.", None),
        (Form(), "I cannot identify people in images.", None),
        (Form(), "<think>It may be a dog", None),
        (Form(), " ... ", None),
        (Form(), "a dog and " * 6, None),
        (Form(), LONG, None),
        (Form("paragraph", last_opening="The lighting is"), "A dog. It runs.", None),
    ],
)
def test_only_a_caption_in_the_form_is_taken(form, answer, caption):
    if caption:
        assert caption_in(Reply(answer), Rules(form), [LONG], 20) == caption
    else:
        with pytest.raises(UnusableError):
            caption_in(Reply(answer), Rules(form), [LONG], 20)


def test_a_judge_marks_each_sentence_once_and_the_report_shows_it(run, data, tmp_path):
    def answer(body):
        number = len(requests)
        said = {1: "I cannot say.", 2: "<think>1: true</think>**1:** False, it is <b>blue</b>"}
        return reply(body, said.get(number, "1. true"))

    run = shutil.copytree(run, tmp_path / "run")
    with tutor_server(answer) as ((_, url), requests), pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairseq_fsic.tutor.asking.PARALLEL", 1)
        first = fsic("evaluate", run, data, "--judge", url, "--json")
        scores = json.loads(first.out)
        assert (scores["judged_images"], scores["false_parts"]) == (8, 100 / 8)
        assert "does not have a line for each part" in first.err
        assert all(len(images_in(body)) == 1 for body in requests)
        fsic("report", run, data)
        assert api.evaluate(run, data, judge=url).scores["judged_images"] == 9
        assert len(requests) == 9 + 1
    page = Path("report.html").read_text()
    assert page.count('class="false"') == 1 and "it is &lt;b&gt;blue" in page
    assert page.index("A judge finds 12%") < page.index("<img") < page.index("<table")
    assert page.rindex("<img") < page.index("<dl>")
    assert "--judge-model and" in refused("evaluate", run, data, "--judge-model", "big")
