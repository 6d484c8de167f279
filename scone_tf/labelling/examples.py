"""What a classifier remembers of a labelled image, besides its features."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    """An example's class, its file if it had one, a hash of its content, and who labelled it."""

    name: Any
    path: str | None = None
    digest: str | None = None
    by_person: bool = True


def from_description(description: dict[str, Any]) -> list[Example]:
    """The examples of a saved classifier. Format 1 has only their names."""
    names = description["names"]
    defaults = {"paths": None, "digests": None, "by_person": True}
    columns = [description.get(key, [default] * len(names)) for key, default in defaults.items()]
    examples = [Example(*fields) for fields in zip(names, *columns, strict=True)]
    if not all(isinstance(text, str | None) for each in examples for text in each[1:3]):
        raise ValueError("an example's path or digest is no text")
    return examples
