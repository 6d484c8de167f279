"""How a user's files become pictures. A classifier stores this, and so does an export."""

import dataclasses
from typing import Any

from absl import flags

from scone_tf.core.errors import check_choice


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """What happens to a file's pixels before a model's own preprocessing.

    Attributes:
        invert: Swap dark and light. By default, only dark strokes on light paper are inverted,
            and only for a model whose records were, such as Omniglot's.
    """

    invert: bool | None = None

    def __post_init__(self) -> None:
        check_choice("invert", self.invert, (None, True, False))

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Reading":
        """The inverse of `dataclasses.asdict`. A field that the file lacks did nothing then."""
        return cls(**{"invert": False} | content)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool(
        "invert", None, "Swap dark and light. The default follows the model's training images.",
        flag_values=values,
    )  # fmt: skip


def from_flags(values: flags.FlagValues) -> Reading | None:
    """Returns None if the user gave none of these flags."""
    return None if values.invert is None else Reading(invert=values.invert)
