"""What the manual points to exists."""

import re

import pytest

from tests.manual.pages import PAGES, README
from tests.miniatures import CHECKOUT


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, *(CHECKOUT / f"{name}/README.md" for name in ("benchmarks", "experiments"))],
    ids=lambda page: str(page.relative_to(CHECKOUT)),
)
def test_links_and_files(page):
    text = page.read_text()
    prose = re.sub(r"(?s)```.*?```", "", text)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), (target, anchor)
    ours = r"(?<![\w/])((?:gin|benchmarks|experiments|tests)/[\w/]+\.(?:gin|toml|py|txt))"
    for name in re.findall(ours, text):
        assert (CHECKOUT / name).exists(), name
    assert "```sh\n" not in text  # Such a block would not be run.


def test_the_readme_lists_every_page():
    unlisted = [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README.read_text()]
    assert unlisted == ["index.md"]  # The site's first page.
