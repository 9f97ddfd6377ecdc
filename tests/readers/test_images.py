import random

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.encoders.encoder import Encoder
from fairseq_fsic.readers.images import load_image
from tests.commands import ROOT


@pytest.fixture
def picture(scenes):
    return Image.open(scenes / "images" / "test-0.png").crop((0, 10, 96, 90))


def cosine(*pictures):
    a, b = (features[0].astype(float) for features in Encoder("pixels").images(pictures))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[("L", "x.png"), ("P", "x.gif"), ("1", "x.png"), ("RGBA", "x.png"), ("LA", "x.png")],
        *[("CMYK", "x.jpg"), ("RGB", "x.tif"), ("RGB", "x.webp"), ("RGB", "x.JPG")],
        ("RGB", "x.tga"),
    ],
)
def test_other_modes_and_formats_are_close_to_their_rgb_twin(picture, tmp_path, mode, name):
    converted = picture.convert(mode)
    converted.save(tmp_path / name, **({} if name == "x.tif" else {"quality": 98}))
    assert cosine(tmp_path / name, converted.convert("RGB")) > 0.98


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_16_bits_are_scaled(picture, tmp_path, name):
    grey = np.asarray(picture.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / name)
    assert np.array_equal(np.asarray(load_image(tmp_path / name, 64))[..., 1], grey)


def test_heic_is_read():
    fixtures = ROOT / "tests" / "fixtures"
    assert cosine(fixtures / "drawing.heic", fixtures / "version1" / "test-0.png") > 0.98


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("kind", ["png", "tiff", "planar", "lzw", "jxl"])
def test_deep_colour_looks_like_its_twin(picture, tmp_path, kind, bits):
    picture.putpixel((0, 0), (255, 255, 255))
    values, path = (np.asarray(picture) / 255 * (2**bits - 1)).round().astype("u2"), tmp_path / "x"
    if kind in ("png", "jxl"):
        path.write_bytes(
            imagecodecs.png_encode(values) if kind == "png" else imagecodecs.jpegxl_encode(values)
        )
    elif kind == "planar":
        tifffile.imwrite(
            path, np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate"
        )
    else:
        tifffile.imwrite(path, values, compression="lzw" if kind == "lzw" else None)
    assert np.array_equal(load_image(path, 64), picture)


def test_values_below_zero_keep_their_order(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", np.array([[-1000, -700, -400]], "i2"))
    assert np.asarray(load_image(tmp_path / "x.tif", 64))[0, :, 0].tolist() == [0, 128, 255]


def test_a_jpeg_may_lack_its_end_marker_but_not_its_pixels(picture, tmp_path):
    picture.save(path := tmp_path / "x.jpg")
    whole, content = np.asarray(load_image(path, 64)), path.read_bytes()
    assert np.array_equal(load_image(content[:-2], 64), whole)
    with pytest.raises(InputError, match="truncated"):
        load_image(content[: len(content) * 4 // 5], 64)


def test_a_phones_108_megapixels_are_read(tmp_path):
    Image.new("L", (12_000, 9000), 200).save(tmp_path / "x.jpg")
    image = load_image(tmp_path / "x.jpg", 224)
    assert (image.size, image.getpixel((0, 0))) == ((1500, 1125), (200, 200, 200))


def test_12_bits_in_a_16_bit_image_are_not_black(picture, tmp_path):
    grey = np.asarray(picture.convert("L").point(lambda value: 255 * (value > 100)))
    Image.fromarray((grey / 255 * 4095).astype(np.uint16)).save(tmp_path / "x.tif")
    assert np.array_equal(np.asarray(load_image(tmp_path / "x.tif", 64))[..., 1], grey)


def test_a_damaged_exif_block_does_not_cost_the_pixels(picture, tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 1, "Camera"
    lots = random.Random(0)
    for _ in range(100):
        block = bytearray(exif.tobytes())
        block[lots.randrange(6, len(block))] = lots.randrange(256)
        picture.save(tmp_path / "x.jpg", exif=bytes(block))
        assert sorted(load_image(tmp_path / "x.jpg", 64).size) == [80, 96]


def test_exif_rotation_is_undone(picture, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "x.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "x.png", 64), picture)


def test_huge_and_tiny_images(picture, tmp_path):
    picture.resize((8000, 6000), Image.Resampling.NEAREST).save(tmp_path / "huge.jpg")
    assert load_image(tmp_path / "huge.jpg", 224).size == (1000, 750)
    assert cosine(tmp_path / "huge.jpg", picture) > 0.98
    assert np.isfinite(next(Encoder("pixels").images([Image.new("RGB", (1, 1))]))).all()


@pytest.mark.parametrize("side", [10_000, 20_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "x.pbm").write_bytes(b"P4 %d %d " % (side, side))
    with pytest.raises(InputError, match="more than 80,000,000 pixels"):
        load_image(tmp_path / "x.pbm", 1)
