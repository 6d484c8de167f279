import pytest

from tests.labelling.conftest import accurate, models  # noqa: F401
from tests.review import running
from tests.review.browsing import address, browser, chromium, network, visit  # noqa: F401
from tests.review.pictures import write_photos


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def app(photos, models):  # noqa: F811
    with running.started(photos, models["public"]) as found:
        yield found
