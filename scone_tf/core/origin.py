"""How a model came to be."""

import dataclasses
import json
from typing import Any

from scone_tf.core.errors import check_integer
from scone_tf.core.reading import PAPER, Reading

# The sources whose converters, ours and Meta-Dataset's, store dark strokes as light ones.
_INVERTED_SOURCES = ("omniglot", "omniglot_rotated")


def builtin_reading(source: str) -> Reading:
    """How the converter of a published dataset reads its files."""
    return Reading(invert=PAPER) if source in _INVERTED_SOURCES else Reading()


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
        readings: Source in `trained_on` -> how files became the pixels of its records.
        shots: The least and the greatest shot of episodic training. None if there was none, or if
            it is not known.
        text_tower: The address or the folder of the public weights that read text for this model.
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
    readings: dict[str, Reading] = dataclasses.field(default_factory=dict)
    shots: tuple[int, int] | None = None
    text_tower: str | None = None

    def __post_init__(self) -> None:
        classes = [name for names in self.trained_on.values() for name in names]
        optional = (self.public_data or "", self.text_tower or "")
        texts = (self.name, self.stage, *optional, *classes, *self.readings)
        if not all(isinstance(text, str) for text in texts) or not isinstance(self.training, dict):
            raise ValueError("its `origin` has a field of the wrong type")
        for name in ("step", "seed"):
            check_integer(name, getattr(self, name) or 0, 0)
        if self.shots is not None:
            least, greatest = self.shots
            check_integer("shots", least)
            check_integer("shots", greatest, least)
            object.__setattr__(self, "shots", (least, greatest))

    def to_json(self) -> dict[str, Any]:
        """Holds lists and no tuples, which Keras would wrap when it saves a configuration."""
        return json.loads(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Origin":
        fields = _upgrade(content)
        readings = {name: Reading.upgrade(each) for name, each in fields.pop("readings").items()}
        return cls(**fields, readings=readings)

    @property
    def is_public(self) -> bool:
        """Whether the weights are other people's, and no episodes of ours have trained them."""
        return self.unknown_data and self.stage == "pretrain"


def _upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """Before `readings`, a file listed its inverted sources, and before that it only named them."""
    fields = dict(content)
    inverted = fields.pop("inverted", _INVERTED_SOURCES)
    if "readings" not in fields:
        fields["readings"] = {
            source: dataclasses.asdict(Reading(invert=PAPER if source in inverted else None))
            for source in fields.get("trained_on", ())
        }
    return fields
