"""A large model writes the catalogue, and is paid once for each image."""

import json
import shutil
from collections import Counter
from pathlib import Path
from threading import Event

import fairseq_fsic as api
from fairseq_fsic.settings import Hardware, ServeSettings
from fairseq_fsic.tutor.address import Address
from fairseq_fsic.tutor.asking import Asking
from fairseq_fsic.tutor.chat import Question, image_part, text_part
from fairseq_fsic.web.chat import chat_app
from tests.commands import checkpoint, fsic
from tests.project.folders import rewrite, rows_of, typed
from tests.serving.servers import ask, messages, running
from tests.tutor.mock import images_in, tutor_server, usual
from tests.tutor.shop import (
    LEARN,
    OPEN,
    PROBES,
    TABLE,
    TRIED,
    drafts,
    number_of,
    real,
    text_of,
    whole_text,
    write_pairs,
)


def test_it_is_tried_and_writes_the_catalogue(shop):
    with tutor_server() as (flags, requests):
        printed = fsic(*LEARN, *flags).err
    assert printed.count("\n  yours: shape") == TRIED and "5 images will take about" in printed
    assert len(set(drafts().values())) == OPEN and rows_of(TABLE)[-1]["written_by"] == "big (tutor)"
    assert not [*Path("project").glob("run*")]
    for body in real(requests)[:TRIED]:  # the trial shows it no answer
        assert f"shape {number_of(body)} " not in whole_text(body)
    last = whole_text(requests[-1])
    assert len(images_in(requests[-1])) == 5 and all(f"shape {i} of mine" in last for i in range(9))
    assert "usually has 4 words in 1 sentence" in last
    assert "K-" not in json.dumps(requests) and ".png" not in json.dumps(requests)


def test_the_plan_counts_every_request_and_all_have_one_prefix(shop):
    with tutor_server() as (flags, requests):
        printed = fsic(*LEARN, *flags).err
    assert len(requests) == PROBES + TRIED + OPEN and "The plan, 10 requests" in printed
    assert len({json.dumps(body["messages"][:-1]) for body in [requests[0], *real(requests)]}) == 1


def test_ten_more_photographs_cost_ten_requests(shop, scenes):
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags)
        requests.clear()
        fsic(*LEARN, *flags)
        assert not requests
        for i in range(14, 24):
            shutil.copy(scenes / "images" / f"unpaired-{i}.png", f"photos/{i}.png")
        assert "The plan, 10 requests" in fsic(*LEARN, *flags).err
        assert len(requests) == 10 and len(drafts()) == OPEN + 10
        requests.clear()
        fsic("caption", "project", *(scenes / "images").glob("test-*.png"))
        assert len(requests) == 9


def test_a_trial_is_not_paid_for_again(shop):
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags, "--tutor-images", 0)
        assert len(requests) == PROBES + TRIED and not drafts()
        assert "The plan, 5 requests" in fsic(*LEARN, *flags).err
        fsic("evaluate", "project")
        assert len(requests) == PROBES + TRIED + OPEN


def test_caption_and_serve_give_the_kept_answer_once_and_no_made_up_score(shop):
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags)
        count = len(requests)
        (found,) = fsic("caption", "project", "photos/10.png", "--json").json
        assert found["caption"] == drafts()["10.png"]
        assert [found.get(name) for name in ("agreement", "log_probability")] == [None, None]
        app = chat_app(api.Captioner.load("project"), ServeSettings(model="project"))
        with running(app) as url:
            body = {"messages": messages(Path("photos/11.png").read_bytes()), "n": 8}
            (choice,) = ask(f"{url}/v1/chat/completions", body)[1]["choices"]
        assert choice["message"]["content"] == drafts()["11.png"] and len(requests) == count


def test_a_model_of_one_member_has_no_agreement(data, scenes, tmp_path):
    flags = {"width": 16, "ensemble_size": 1, "cpu": True}
    run = api.train(data, tmp_path / "run", recipe="fast", scale=0.02, flags=flags)
    ((best,),) = api.Captioner.load(run).candidates(scenes / "images" / "test-0.png")
    assert best.agreement is None and best.log_probability < 0


def test_confidence_comes_from_the_tokens_of_the_caption_alone(shop):
    def answer(body):
        status, completion = usual(body)
        (choice,) = completion["choices"]
        head, caption, tail = choice["message"]["content"].partition("a drawing")
        tokens = zip((head, caption, tail[:14], tail[14:]), (-5, -0.25, -0.75, -5), strict=True)
        choice["logprobs"] = {"content": [{"token": t, "logprob": p} for t, p in tokens]}
        return status, completion

    with tutor_server(answer) as (flags, _):
        fsic(*LEARN, *flags)
        ((best,),) = api.Captioner.load("project").candidates("photos/9.png")
    assert (best.log_probability, round(best.confidence, 4)) == (-1, 0.6065)
    assert round(float(rows_of(TABLE)[-1]["confidence"]), 2) == 0.61


def test_rewrite_has_the_corrections_and_the_instructions(shop):
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags)
        count, before = len(requests), drafts()
        rewrite(TABLE, lambda row: {"caption": "no drawing"} if row["image"] == "9.png" else None)
        Path("project/instructions.txt").write_text("# unsent\nEnd with these:\n#shop #handmade")
        assert "--rewrite" in fsic(*LEARN, *flags).err and len(requests) == count
        fsic(*LEARN, *flags, "--rewrite")
    assert len(requests) == count + OPEN - 1
    sent = whole_text(requests[-1])
    assert f"Draft: {before['9.png']}\nCorrected: no drawing" in sent
    assert "End with these:\n#shop #handmade" in sent and "unsent" not in sent


def test_a_correction_reaches_the_very_next_request(shop):
    with tutor_server() as (flags, requests):
        fsic(*LEARN, *flags, "--tutor-requests", 1)
        tutor = api.Captioner.load("project")
        results = tutor.stream(f"photos/{i}.png" for i in range(3))
        next(results)
        typed(tutor.project, "9.png", "my own words")
        next(results)
        assert "Corrected: my own words" in whole_text(requests[-1])
        Path("project/instructions.txt").write_text("Name the colours.")
        next(results)
        assert text_of(requests[-1]["messages"][0]).endswith("Name the colours.")


def test_the_prompt_contradicts_neither_itself_nor_the_examples(shop):
    def prompt(*more):
        return fsic(*LEARN, *flags, "--dry-run", *more).err.partition("Every request has")[2]

    with tutor_server() as (flags, _):
        limited = prompt("--max-words", 3)
        assert "at most 3 words" in limited and "usually has" not in limited
        write_pairs(9, "Shape {} is here. It is mine.")
        assert "in 2 sentences" in prompt() and "one sentence" not in prompt()
        write_pairs(0)
        assert "is one sentence" in prompt() and "examples" not in prompt()


def test_a_student_learns_the_tutors_captions_and_writes_the_rest(shop, tiny_model):
    student = ["--tutor-images", 3, "--pretrained-model", tiny_model()]
    student += "--encoder pixels --device cpu --decode-beam 2 --scale 0.2".split()
    with tutor_server() as (flags, requests):
        printed = fsic(*LEARN, *flags, *student).err
        assert "On 3 held-out images" in printed and "Its student" in printed
        authors = Counter(row["written_by"].split(" (")[-1] for row in rows_of(TABLE)[9:])
        assert authors == {"tutor)": 3, "model 2)": 2}
        assert checkpoint(Path("project/run"), "best")["cfg"]["task"]["labels"]
        count = len(requests)
        assert "same captions and flags" in fsic(*LEARN, *flags, *student).err
        fsic("caption", "project", "photos/0.png")
        assert len(requests) == count
        fsic("models", "project", "--use", 1)
        assert "a drawing called" in fsic("caption", "project", "photos/0.png").out


def test_a_model_of_transformers_is_asked_in_the_same_way(shop, tiny_model):
    asking = Asking(Address(str(tiny_model())), Hardware(device="cpu", precision="float32"))
    image, text = image_part("photos/0.png"), text_part("Say <image>.")
    one, two = (
        asking.ask_once(Question([{"role": "user", "content": [text, *[image] * n]}], 3), Event())
        for n in (1, 2)
    )
    assert two.tokens_in > one.tokens_in > 0 and (one.end, one.tokens_out) == ("length", 3)
