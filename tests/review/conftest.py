import pytest
from PIL import Image

from tests.labelling import samples
from tests.labelling.conftest import models  # noqa: F401


@pytest.fixture
def photos(tmp_path):
    """Ten images of each colour. Each file's name starts with its colour's first letter."""
    (folder := tmp_path / "photos").mkdir()
    pictures, names = samples.pictures(dict.fromkeys(samples.COLOURS, 10), seed=2)
    for number, (pixels, name) in enumerate(zip(pictures, names, strict=True)):
        Image.fromarray(pixels).save(folder / f"{name[0]}{number % 10}.png")
    return folder
