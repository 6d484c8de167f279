"""What episodes look like, and Meta-Dataset's rule for their variable shots."""

import dataclasses
import math

import numpy as np

from scone_tf.core.errors import BadSetting, check_integer, check_number


@dataclasses.dataclass(frozen=True)
class EpisodeConfig:
    """The defaults give Meta-Dataset's episodes. `way`, `shot` and `queries` fix one axis each.

        config = EpisodeConfig(way=5, shot=(1, 10), queries=15)

    Attributes:
        way: Classes per episode. Fixing it ignores class hierarchies.
        shot: Support images per class, or (low, high) to draw one shot per episode.
        queries: Query images per class.
        shot_power: Of a range, shot k is drawn in proportion to 1 / k ** `shot_power`.
        min_way: The fewest classes, when `way` is variable.
        max_way: The most classes, when `way` is variable.
        max_queries: The most query images per class, when `queries` is variable.
        max_support: The most support images, when `shot` is variable.
        max_support_per_class: The most that one class adds to the support budget.
        min_log_weight: With `max_log_weight`, the range that sets the classes' imbalance.
        max_log_weight: A class's share of the support is weighted by e to a power in that range.
        min_images_per_class: Smaller classes are left out.
        ignore_hierarchy_probability: How often to draw classes as if there were no hierarchy.
    """

    way: int | None = None
    shot: int | tuple[int, int] | None = None
    queries: int | None = None
    _: dataclasses.KW_ONLY
    shot_power: float = 0.0
    min_way: int = 5
    max_way: int = 50
    max_queries: int = 10
    max_support: int = 500
    max_support_per_class: int = 100
    min_log_weight: float = math.log(0.5)
    max_log_weight: float = math.log(2)
    min_images_per_class: int = 0
    ignore_hierarchy_probability: float = 0.0

    def __post_init__(self) -> None:
        if self.way is not None:
            check_integer("way", self.way, 2)
        if self.queries is not None:
            check_integer("queries", self.queries)
        if isinstance(self.shot, tuple | list) and len(self.shot) == 2:
            check_integer("the lowest shot", self.shot[0])
            check_integer("the highest shot", self.shot[1], self.shot[0])
            object.__setattr__(self, "shot", tuple(self.shot))
        elif self.shot is not None:
            check_integer("shot", self.shot)
        check_number("shot_power", self.shot_power, -10, 10)
        check_integer("min_way", self.min_way, 2)
        check_integer("max_way", self.max_way, self.min_way)
        for name in ("max_queries", "max_support", "max_support_per_class"):
            check_integer(name, getattr(self, name))
        check_number("min_log_weight", self.min_log_weight, -20, 20)
        check_number("max_log_weight", self.max_log_weight, self.min_log_weight, 20)
        check_integer("min_images_per_class", self.min_images_per_class, 0)
        check_number("ignore_hierarchy_probability", self.ignore_hierarchy_probability, 0, 1)
        if self.shot is None and self.max_support < (self.way or self.max_way):
            raise BadSetting(
                f"Episodes of up to {self.way or self.max_way} classes do not fit "
                f"`max_support` = {self.max_support}. Raise it, or lower the way."
            )

    @property
    def shot_range(self) -> tuple[int, int] | None:
        return (self.shot, self.shot) if isinstance(self.shot, int) else self.shot

    @property
    def images_needed(self) -> int:
        """The fewest images that a class can have."""
        return (self.shot_range[1] if self.shot_range else 1) + (self.queries or 1)

    def draw_counts(self, sizes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Returns the shots [way] and the queries per class, for classes of `sizes` [way]."""
        smallest = int(sizes.min())
        if self.shot_range:
            low, high = self.shot_range
            queries = self.queries or min(self.max_queries, smallest - high)
            return np.full(len(sizes), self._draw_shot(low, high, rng)), queries
        queries = self.queries or min(self.max_queries, smallest // 2)
        beta = rng.random()
        alpha = rng.uniform(self.min_log_weight, self.max_log_weight, len(sizes))
        return self.imbalanced_shots(sizes, queries, beta, alpha), queries

    def _draw_shot(self, low: int, high: int, rng: np.random.Generator) -> int:
        if not self.shot_power or low == high:
            return int(rng.integers(low, high + 1))
        weights = np.arange(low, high + 1.0) ** -self.shot_power
        return low + int(rng.choice(len(weights), p=weights / weights.sum()))

    def imbalanced_shots(
        self, sizes: np.ndarray, queries: int, beta: float, alpha: np.ndarray
    ) -> np.ndarray:
        """Shares a support budget, scaled by `beta`, among classes with log weights `alpha`."""
        available = sizes - queries
        shares = np.floor(beta * np.minimum(self.max_support_per_class, available) + 1)
        budget = min(self.max_support, int(shares.sum()))
        weights = sizes * np.exp(alpha)
        shots = np.floor(weights / weights.sum() * (budget - len(sizes))).astype(np.int64) + 1
        return np.minimum(shots, available)
