import re
import shlex

from tests.miniatures import CHECKOUT

README = CHECKOUT / "README.md"
PAGES = [README, *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(block):
    """The words of each of our commands in a block of shell, without `scone`."""
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.match(r"(?:python -m scone_tf\.|scone )(.*)", line):
            yield shlex.split(found[1], comments=True)
