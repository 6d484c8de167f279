"""From an episode's shots to the weights of the FiLM tables' rows."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from scone_tf.core import parts
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number
from scone_tf.core.smoothing import MAX_ROWS, log_shot_kernel, smoothing_kernel
from scone_tf.layers.module import DERIVED, Module, register, sublayers

_LEAST_TRAINED_WEIGHT = 1e-3  # A row that never weighs as much in training counts as untrained.


@register
class ShotConditioning(Module):
    """One FiLM row per shot, mixed by the episode's smoothed shot distribution.

        ShotConditioning(max_shot=4, smoothing=0.5)(np.array([1, 1, 3]))  # Four weights.

    Args:
        max_shot: The number of rows. Greater shots share the last; 1 is plain normalisation.
        smoothing: The paper's m, in training.
        eval_smoothing: m in validation and testing; by default as in training.
        eval_candidates: Values of `eval_smoothing` to choose among, on validation, at the end.
        decay: At distance d a row weighs m^(2^(d-1)) ('squaring') or m^d ('geometric').
        trained_shots: The least and the greatest shot of training, which the trainer fills in.
            Any other shot counts as the nearer of the two, and so meets only trained rows.
        options: Those of every Keras layer, such as `name`.
    """

    def __init__(
        self,
        max_shot: int = 1,
        smoothing: float = 0.0,
        eval_smoothing: float | None = None,
        eval_candidates: Sequence[float] = (),
        decay: str = "squaring",
        trained_shots: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.built = False
        check_integer("max_shot", max_shot, 1, MAX_ROWS)
        check_choice("decay", decay, ("squaring", "geometric"))
        if not isinstance(eval_candidates, tuple | list):
            raise BadSetting(f"`eval_candidates` is {eval_candidates!r}. Give a list of numbers.")
        self.max_shot, self.smoothing, self.decay = max_shot, smoothing, decay
        self.eval_smoothing, self.eval_candidates = eval_smoothing, tuple(eval_candidates)
        for value in (smoothing, self.tested_smoothing, *eval_candidates):
            check_number("smoothing", value, 0, 1)
        self.set_trained_shots(trained_shots)

    @property
    def rows(self) -> int:
        """How many rows the FiLM tables need."""
        return self.max_shot

    @property
    def tested_smoothing(self) -> float:
        """The m that validation and testing use."""
        return self.smoothing if self.eval_smoothing is None else self.eval_smoothing

    def create_weights(self) -> None:
        self.build((None,))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self._train_kernel = self._training_kernel()
        # A variable, so that trying another smoothing needs no new trace.
        self._eval_kernel = self.new_weight(
            DERIVED + "eval_kernel", self._evaluation_kernel(), trainable=False
        )

    def set_eval_smoothing(self, smoothing: float) -> None:
        check_number("smoothing", smoothing, 0, 1)
        self.eval_smoothing = smoothing
        if self.built:
            self._eval_kernel.assign(self._evaluation_kernel())

    def set_trained_shots(self, shots: Sequence[int] | None) -> None:
        """For training, it takes effect in functions that are traced afterwards."""
        if shots is not None:
            if not isinstance(shots, tuple | list) or len(shots) != 2:
                raise BadSetting(f"`trained_shots` is {shots!r}. Give (least, greatest) or None.")
            check_integer("the least of trained_shots", shots[0])
            check_integer("the greatest of trained_shots", shots[1], shots[0])
        self.trained_shots = None if shots is None else (shots[0], shots[1])
        if self.built:
            self._train_kernel = self._training_kernel()
            self._eval_kernel.assign(self._evaluation_kernel())

    def key(self, shots: np.ndarray) -> tuple[int, ...]:
        """Equal for episodes that get the same row weights, whatever the smoothing."""
        rows = np.sort(self._nearest_trained(shots))
        return tuple((rows[:1] if rows[0] == rows[-1] else rows).tolist())

    def call(self, shots: Tensor, training: bool = False) -> Tensor:
        """Maps each class's shot, int [..., way], to float32 [..., rows] that sums to 1.

        A shot of 0 stands for no class, so episodes of different ways can share a batch.
        """
        kernel = self._train_kernel if training else self._eval_kernel.value
        shots = ops.cast(shots, "int64")
        by_class = ops.take(kernel, ops.clip(shots, 1, self.max_shot) - 1, axis=0)
        summed = ops.sum(by_class * ops.cast(shots > 0, "float32")[..., None], axis=-2)
        return summed / ops.sum(summed, axis=-1, keepdims=True)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name, "trainable": self.trainable}

    def evaluation_settings(self) -> dict[str, Any]:
        """Returns the settings that affect only evaluation, which results record."""
        return {"smoothing": self.tested_smoothing} if self.rows > 1 else {}

    def _nearest_trained(self, shots: np.ndarray) -> np.ndarray:
        least, greatest = self.trained_shots or (1, self.max_shot)
        return np.minimum(np.clip(shots, least, greatest), self.max_shot)

    def _training_kernel(self) -> np.ndarray:
        shots = self._nearest_trained(np.arange(1, self.max_shot + 1))
        return self._kernel(self.smoothing)[shots - 1]

    def _evaluation_kernel(self) -> np.ndarray:
        shots = self._nearest_trained(np.arange(1, self.max_shot + 1))
        kernel = self._kernel(self.tested_smoothing)[shots - 1]
        if self.tested_smoothing <= self.smoothing:
            return kernel
        # A wider smoothing than training's would spread to rows that never trained.
        return kernel * (self._training_kernel().max(0) >= _LEAST_TRAINED_WEIGHT)

    def _kernel(self, smoothing: float) -> np.ndarray:
        """float32 [max_shot, rows]: each shot's unnormalised weights."""
        return smoothing_kernel(self.max_shot, smoothing, self.decay).astype(np.float32)


@register
class LogShotConditioning(ShotConditioning):
    """Our extension: a few rows, interpolated in log shot, and one that all shots share.

    Each of the paper's rows meets only its own shot's episodes. Here an episode trains most rows.

        LogShotConditioning(max_shot=40, knots=3)(np.array([1, 1, 3]))  # Four weights.

    Args:
        max_shot: The last knot, which greater shots use too; 1 is plain normalisation.
        knots: The number of rows from shot 1 to `max_shot`, at equal ratios.
        shared: The weight of the shared row in every episode.
        trained_shots: As for `ShotConditioning`.
        options: Those of every Keras layer, such as `name`.
    """

    has_only_its_own_settings = True

    def __init__(
        self,
        max_shot: int = 1,
        knots: int = 3,
        shared: float = 0.5,
        trained_shots: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(max_shot, trained_shots=trained_shots, **options)
        check_integer("knots", knots, 2, MAX_ROWS)
        check_number("shared", shared, 0, 1)
        self.knots, self.shared = knots, shared

    @property
    def rows(self) -> int:
        return self.knots + 1 if self.max_shot > 1 else 1

    def evaluation_settings(self) -> dict[str, Any]:
        return {}

    def _kernel(self, smoothing: float) -> np.ndarray:
        return log_shot_kernel(self.max_shot, self.knots, self.shared).astype(np.float32)


def set_trained_shots(model: keras.layers.Layer, shots: Sequence[int] | None) -> None:
    """Tells each conditioning in a model, a head's too, the shots that its rows are trained on."""
    for layer in sublayers(model):
        if not isinstance(layer, ShotConditioning) or layer.rows == 1:
            continue
        # A user's subclass that lacks the setting would lose it when it is saved.
        if "trained_shots" in parts.setting_names(type(layer)):
            layer.set_trained_shots(shots)
