"""What one pass through a backbone needs to know about its episode."""

import dataclasses
from typing import TypeAlias

from scone_tf.episode import Tensor

Moments: TypeAlias = dict[str, tuple[Tensor, Tensor]]  # Layer name -> mean and variance, each [C].


@dataclasses.dataclass(frozen=True)
class Context:
    """An argument of each layer, and never an attribute, so that no episode leaks into the next.

    Attributes:
        rows: float32 [rows], the weights that mix the FiLM tables.
        moments: What batch normalisation uses. With None it uses the images' own moments.
        mask: float32 [count], 0 for padding, which is kept out of the images' own moments.
        training: Whether gradients will be taken. It chooses the faster of equal computations.
        for_cpu: Whether convolutions take the routes that are faster on a CPU without XLA.
        measured: Receives the images' own moments during the pass.
    """

    rows: Tensor
    moments: Moments | None = None
    mask: Tensor | None = None
    training: bool = False
    for_cpu: bool = False
    measured: Moments = dataclasses.field(default_factory=dict)
