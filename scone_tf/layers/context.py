"""What one pass through a backbone needs to know about its episode."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from scone_tf.core.episode import Tensor

INPUT = "input"  # The name under which a `Modulation` applies to the standardised images.


class Modulation(NamedTuple):
    """A layer's scale and offset, each float32 [channels], in place of those from its tables."""

    gamma: Tensor
    beta: Tensor

    def followed_by(self, scale: Tensor, shift: Tensor) -> "Modulation":
        return Modulation(self.gamma * scale, self.beta * scale + shift)


class TaskModulation(NamedTuple):
    """Makes a batch norm a TaskNorm. `share`, float32 [], is the support's part in the moments."""

    gamma: Tensor
    beta: Tensor
    share: Tensor


Moments: TypeAlias = dict[str, tuple[Tensor, Tensor]]  # Layer name -> mean and variance, each [C].
# Either float32 [rows], the weights that mix the FiLM tables, or every layer's values by its name.
Rows: TypeAlias = Tensor | Mapping[str, Modulation | TaskModulation]


@dataclasses.dataclass(frozen=True)
class Context:
    """An argument of each layer, and never an attribute, so that no episode leaks into the next.

    Attributes:
        rows: Where the scales and offsets come from.
        moments: What batch normalisation uses. With None it uses the images' own moments.
        mask: float32 [count], 0 for padding, which is kept out of the images' own moments.
        training: Whether gradients will be taken. It chooses the faster of equal computations.
        for_cpu: Whether convolutions take the routes that are faster on a CPU without XLA.
        measured: Receives the images' own moments during the pass.
    """

    rows: Rows
    moments: Moments | None = None
    mask: Tensor | None = None
    training: bool = False
    for_cpu: bool = False
    measured: Moments = dataclasses.field(default_factory=dict)

    def task_modulation(self, layer: str) -> TaskModulation | None:
        given = self.rows[layer] if isinstance(self.rows, Mapping) else None
        return given if isinstance(given, TaskModulation) else None
