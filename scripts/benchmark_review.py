"""The review page with a large collection, in Chromium: python -m scripts.benchmark_review

Each time runs from the gesture until the cards and their pictures are painted.
"""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from PIL import Image

from fairseq_fsic.project.items import Cell, Draft
from fairseq_fsic.text.fields import ONLY
from tests.project.folders import taken_in
from tests.serving.browser import browser_window
from tests.serving.pages import page_of

TIMED = """async wanted => {
  const start = performance.now(), frame = () => new Promise(requestAnimationFrame);
  const cards = () => document.getElementById("cards"), before = cards().innerText;
  GESTURE;
  const seen = image => image.getBoundingClientRect().top < innerHeight;
  const ready = () => cards().innerText !== before && cards().innerText.includes(wanted)
    && [...cards().querySelectorAll("img")].filter(seen).every(image => image.complete);
  do await frame(); while (!ready());
  await frame();
  return performance.now() - start;
}"""
SEARCH = "const box = document.getElementById('search'); box.value = '{}'; box.dispatchEvent(new Event('input'))"  # noqa: E501
SCROLL = "const pane = document.getElementById('scroller'); pane.scrollTop = pane.scrollHeight * {}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    args, draw = parser.parse_args(), random.Random(0)
    words = [f"word{number}x" for number in range(2000)]
    with tempfile.TemporaryDirectory() as work:
        (photos := Path(work, "photos")).mkdir()
        for i in range(args.images):
            Image.new("RGB", (640, 480), tuple(i.to_bytes(3))).save(photos / f"{i:06}.jpg")
        project = taken_in(photos)
        for item in (items := project.store.items()):
            draft = Draft(" ".join(draw.choices(words, k=60)), [])
            item.cells[ONLY] = Cell(drafts=[draft], author="a model")
        project.store.save(items)
        del items  # the server shares this process, and would sweep them in each collection
        with page_of(project) as url, browser_window() as window:
            page = window.new_page()
            page.goto(url)
            page.wait_for_selector("#strip img")
            grid = "document.querySelector('[value=grid]').click()"
            gestures = {
                "opening the grid": [(grid, ".jpg")],
                "a jump in the grid": [(SCROLL.format(i / 10), ".jpg") for i in range(1, 10)],
                "a search": [(SEARCH.format(word), word) for word in words[:9]],
            }
            for name, each in gestures.items():
                times = [page.evaluate(TIMED.replace("GESTURE", do), text) for do, text in each]
                print(f"{name}: median {statistics.median(times):.0f} ms, most {max(times):.0f}")


if __name__ == "__main__":
    main()
