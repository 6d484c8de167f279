"""What every feature extractor offers."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import keras
import numpy as np

from scone_tf.core.episode import Tensor
from scone_tf.core.origin import Origin
from scone_tf.layers import module
from scone_tf.layers.context import Context, Modulation, Moments
from scone_tf.layers.film import Film
from scone_tf.layers.normalization import BatchNorm


class Portion(NamedTuple):
    """A run of a backbone's layers that treats each image alone, for an `Embedder` to run.

    Attributes:
        function: Like the backbone's `call`.
        shape: Of its float32 result for one image.
        takes_images: Otherwise it takes an earlier portion's results.
    """

    function: Callable[..., Tensor]
    shape: tuple[int, ...]
    takes_images: bool


class Backbone(module.Module):
    """Maps standardised images [count, size, size, 3] to features [count, feature_size].

    Constructing one only describes the architecture. A learner then calls `create_weights`.

    Attributes:
        follows_precision: Whether it computes in the dtype of its input, and so can use 16 bits.
        takes_pixels: Whether it wants values from 0 to 255, which it standardises itself.
        brings_weights: Whether `create_weights` gives weights that were trained elsewhere.
        origin: That of its last learner, from which the next takes what the weights have seen.
    """

    follows_precision = True
    takes_pixels = False
    brings_weights = False
    origin: Origin | None = None

    def __init__(self, name: str = "backbone") -> None:
        super().__init__(name)

    @property
    def title(self) -> str:
        """The architecture's name in results."""
        return type(self).__name__

    @property
    def map_channels(self) -> int | None:
        """If the features are a flattened square map, its channels."""
        return None

    def text_channels(self, image_size: int) -> slice | None:
        """The features that lie in one space with a text tower's vectors, if there are any."""
        return None

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        """Creates all weights, with `rows` rows in each FiLM table."""
        raise NotImplementedError

    def feature_size(self, image_size: int) -> int:
        """Raises `InputError` if the backbone cannot take images of this size."""
        raise NotImplementedError

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        raise NotImplementedError

    def portions(self, image_size: int) -> list[Portion]:
        """What gives the features' parts in order, if those need not all be computed."""
        return []

    def segments(self) -> list[Callable[..., Tensor]]:
        """Functions like `call` that give its result in turn, or none if it cannot be divided.

        They let a large support set train in less memory. The first has exactly one batch norm.
        """
        return []

    def films(self) -> list[Film]:
        return [layer for layer in module.sublayers(self) if isinstance(layer, Film)]

    @property
    def rows(self) -> int:
        """The number of rows in each FiLM table."""
        return next((film.rows for film in self.films()), 1)

    def batch_norms(self) -> list[BatchNorm]:
        return [film for film in self.films() if isinstance(film, BatchNorm)]

    def film_tables(self) -> list[keras.Variable]:
        return [table for film in self.films() for table in (film.gamma, film.beta)]

    def replaceable_weights(self) -> list[keras.Variable]:
        """All weights but the FiLM tables and the running statistics."""
        of_norms = {weight.path for film in self.films() for weight in film.weights}
        return [weight for weight in self.weights if weight.path not in of_norms]

    def int8_kernels(self) -> list[keras.Variable]:
        """The kernels [inputs, outputs] whose products may be rounded to int8 for labelling."""
        return []

    def modulations(self, row_weights: Tensor) -> dict[str, Modulation]:
        """Each layer's scale and offset, for `row_weights` float32 [rows]."""
        return {film.name: film.mix(row_weights) for film in self.films()}

    def stages(self) -> list[list[Film]]:
        """The layers that CNAPs and SUR adapt, by stage: all but a stem's and the shortcuts'."""
        return [[film] for film in self.films()]

    def running_variables(self) -> list[keras.Variable]:
        return [value for norm in self.batch_norms() for value in (norm.mean, norm.variance)]

    def running_values(self, moments: Moments, momentum: float) -> tuple[Tensor, ...]:
        """The next values of `running_variables`, after a pass that measured `moments`."""
        measured = [value for norm in self.batch_norms() for value in moments[norm.name]]
        return tuple(
            momentum * variable.value + (1 - momentum) * value
            for variable, value in zip(self.running_variables(), measured, strict=True)
        )

    def running_moments(self) -> Moments:
        return {norm.name: (norm.mean.value, norm.variance.value) for norm in self.batch_norms()}

    def start_from(self, arrays: Mapping[str, np.ndarray], origin: object) -> None:
        """Takes another backbone's weights. A table of one row fills every row of ours."""
        arrays = dict(arrays)
        for table in self.film_tables():
            if table.path in arrays and len(arrays[table.path]) == 1:
                arrays[table.path] = np.repeat(arrays[table.path], table.shape[0], axis=0)
        module.assign(module.named_weights(self), arrays, origin)
