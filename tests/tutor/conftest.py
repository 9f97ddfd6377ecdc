import pytest

from tests.project.folders import photos_in
from tests.tutor.shop import write_pairs


@pytest.fixture
def shop(scenes, tmp_path, monkeypatch):
    """Nine captioned images and five others, in the working folder."""
    monkeypatch.chdir(tmp_path)
    photos_in(tmp_path, scenes, 14)
    write_pairs(9)
