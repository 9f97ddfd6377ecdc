"""Small drawings with captions: the demo's synthetic data."""

import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from fairseq_fsic.common.atomic import replacing
from fairseq_fsic.readers.tables import format_table

SIZE = 96
COLOURS = {
    "red": (225, 35, 35),
    "green": (25, 135, 25),
    "blue": (35, 45, 225),
    "yellow": (240, 225, 30),
}
GROUNDS = {"white": (245, 245, 245), "black": (15, 15, 15), "grey": (128, 128, 128)}
SHAPES = ("circle", "square", "triangle")
SENTENCES = (
    "a {colour} {shape} on the {side} of a {ground} background",
    "a {ground} background with a {colour} {shape} on the {side}",
    "there is a {colour} {shape} on the {side}",
    "a {colour} {shape} on a {ground} background",
)


class Scene(NamedTuple):
    colour: str
    shape: str
    side: str
    ground: str

    @classmethod
    def draw_lots(cls, generator: random.Random) -> "Scene":
        kinds = (list(COLOURS), SHAPES, ("left", "right"), list(GROUNDS))
        return cls(*(generator.choice(kind) for kind in kinds))

    def captions(self) -> list[str]:
        return [sentence.format(**self._asdict()) for sentence in SENTENCES]

    def paint(self, generator: random.Random) -> Image.Image:
        def shade(colour: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(value + generator.randint(-10, 10) for value in colour)

        zoom = 4  # drawn large and shrunk, for smooth edges
        image = Image.new("RGB", (zoom * SIZE, zoom * SIZE), shade(GROUNDS[self.ground]))
        x = zoom * ((25 if self.side == "left" else 71) + generator.randint(-2, 2))
        circle = (x, zoom * generator.randint(28, 68), zoom * generator.randint(17, 21))
        corners = {"circle": 60, "square": 4, "triangle": 3}[self.shape]
        ImageDraw.Draw(image).regular_polygon(circle, corners, fill=shade(COLOURS[self.colour]))
        return image.reduce(zoom)


def write_scenes(
    out: Path,
    pairs: int = 40,
    unpaired: int = 400,
    held_out: int = 60,
    sentences: int | None = None,
) -> None:
    """Write `images/`, three CSV files, `unpaired-images.txt` and `unpaired-captions.txt`."""
    generator = random.Random(0)
    with replacing(out) as draft:
        (draft / "images").mkdir(parents=True)

        def paint(kind: str, count: int) -> dict[str, Scene]:
            scenes = {f"{kind}-{i}.png": Scene.draw_lots(generator) for i in range(count)}
            for name, scene in scenes.items():
                scene.paint(generator).save(draft / "images" / name)
            return scenes

        for kind, count in (("pairs", pairs), ("valid", held_out), ("test", held_out)):
            rows = [(name, text) for name, s in paint(kind, count).items() for text in s.captions()]
            (draft / f"{kind}.csv").write_bytes(
                format_table([("image", "caption"), *rows]).encode()
            )
        (draft / "unpaired-images.txt").write_text("\n".join(paint("unpaired", unpaired)) + "\n")
        texts = [
            generator.choice(Scene.draw_lots(generator).captions())
            for _ in range(sentences or 2 * unpaired)
        ]
        (draft / "unpaired-captions.txt").write_text("\n".join(texts) + "\n")
