import pytest
from PIL import Image


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Files in the working folder. A name alone is an image, each of another colour."""
    monkeypatch.chdir(tmp_path)
    shades = iter(range(0, 256, 9))

    def write(*images, **texts):
        for name in (*images, *texts):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        for name in images:
            Image.new("RGB", (8, 8), (next(shades), 0, 0)).save(name, "png")
        for name, text in texts.items():
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)

    return write
