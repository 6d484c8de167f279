"""Programs that were written against a release keep working."""

import re
from importlib import metadata

from packaging.requirements import Requirement

from tests.manual.pages import PAGES
from tests.miniatures import CHECKOUT
from tests.promises.surface import promised, surface


def test_nothing_promised_has_gone_or_changed():
    assert not promised() - surface()


def test_nothing_is_offered_by_accident():
    assert not surface() - promised(), "If it is meant, run python -m tests.promises.surface"


def test_the_manual_names_it_all():
    page = (CHECKOUT / "docs/interface.md").read_text()
    patterns = (r"python \S*\.(\w+)", r"gin (\w+)", r"macro (\w+)", r"flag \w+ (--\w+)")
    names = {m[1] for line in promised() for p in patterns if (m := re.match(p, line))}
    assert not {name for name in names if f"`{name}`" not in page}
    manual = "".join(path.read_text() for path in PAGES)
    files = [line.rpartition("/")[2] for line in promised() if line.startswith("file ")]
    assert not [name for name in files if name not in manual]


def test_each_range_starts_at_the_release_that_is_pinned():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()[1:]
    pinned = dict(line.split("==") for line in lines)
    for needed in map(Requirement, metadata.requires("scone_tf")):
        if needed.name != "umap-learn":  # Too heavy for the tested set.
            (lowest,) = (each.version for each in needed.specifier if each.operator == ">=")
            assert f"{pinned[needed.name]}.".startswith(f"{lowest}."), needed
