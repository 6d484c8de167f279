"""How a model came to be."""

import dataclasses
from typing import Any

from scone_tf.core.errors import check_integer

# The sources whose converters, ours and Meta-Dataset's, store dark strokes as light ones.
INVERTED_SOURCES = ("omniglot", "omniglot_rotated")


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a learner's weights have seen. Results record it, and `predict` acts on it.

    Attributes:
        name: The run's folder name, or the public weights' address.
        stage: 'pretrain' or 'finetune'.
        step: Of that stage.
        seed: Of the run.
        trained_on: Source -> the names of the classes that training has seen.
        unknown_data: Whether the weights have also seen data that we cannot list.
        running_statistics: Whether batch norm's running statistics fit the weights.
        public_data: The name of that unlisted data, such as 'ImageNet-1k', if its makers give one.
        training: What reports want to know of the last stage, as plain data.
        inverted: The sources in `trained_on` whose records hold inverted pixels.
    """

    name: str
    stage: str = "pretrain"
    step: int | None = None
    seed: int | None = None
    trained_on: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    unknown_data: bool = False
    running_statistics: bool = True
    public_data: str | None = None
    training: dict[str, Any] = dataclasses.field(default_factory=dict)
    inverted: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        classes = [name for names in self.trained_on.values() for name in names]
        texts = (self.name, self.stage, self.public_data or "", *classes, *self.inverted)
        if not all(isinstance(text, str) for text in texts) or not isinstance(self.training, dict):
            raise ValueError("its `origin` has a field of the wrong type")
        for name in ("step", "seed"):
            check_integer(name, getattr(self, name) or 0, 0)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Origin":
        """Files without `inverted` tell it by the names of their sources."""
        by_name = [name for name in content.get("trained_on", ()) if name in INVERTED_SOURCES]
        fields: dict[str, Any] = {"inverted": by_name} | content
        return cls(**fields)

    @property
    def is_public(self) -> bool:
        """Whether the weights are other people's, and no episodes of ours have trained them."""
        return self.unknown_data and self.stage == "pretrain"
