"""A random sample of a model's labels, and what a person's answers to it prove.

    sample = audit.draw(len(predicted), count=200, seed=0)
    answers = {row: true_label(row) for row in sample.rows}
    result = audit.evaluate(sample, answers, predicted, scores)

Only the drawing is taken to be random, so bursts and the way the model was taught do not matter.
"""

import collections
import dataclasses
import enum
import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from scone_tf.core.errors import BadSetting, InputError, check_integer
from scone_tf.labelling import audit_bounds as bounds

CONFIDENCE = 0.95
DEFAULT_COUNT = 200
DEFAULT_TARGET = 0.95
CALIBRATION_TOLERANCE = 0.1
# Or a pile that another program shuffled or simulated with the same seed would steer the sample.
_STREAM = 0x5C09EA0D17


class Skipped(enum.Enum):
    """The answer of a person who cannot tell. It counts against the model."""

    SKIPPED = "skipped"


SKIPPED = Skipped.SKIPPED


@dataclasses.dataclass(frozen=True)
class Sample:
    """Rows of a pile, drawn uniformly. These four numbers are all that has to be stored.

    Each further round doubles the sample. The sizes are thus fixed before anyone looks, and the
    rounds share one risk of 5%, so that a person may stop after whichever round they like.

    Attributes:
        pile: How many rows the model labelled.
        count: The size of the first round.
    """

    pile: int
    count: int
    seed: int
    rounds: int = 1

    def __len__(self) -> int:
        return min(self.pile, self.count << (self.rounds - 1))

    @functools.cached_property
    def rows(self) -> list[int]:
        """Positions in the pile, in the order to show them. A further round only appends."""
        # NumPy keeps a bit generator's stream between releases, but not that of `permutation`.
        keys = np.random.PCG64([self.seed, _STREAM]).random_raw(self.pile)
        return np.argsort(keys, kind="stable")[: len(self)].tolist()

    @property
    def risk(self) -> float:
        """This round's share of the 5%: 3%, 1%, and then half as much each time."""
        share = 0.6 if self.rounds == 1 else 0.8 / 2**self.rounds
        return (1 - CONFIDENCE) * share

    def extended(self) -> "Sample":
        """The sample with one more round, unless it is the whole pile already."""
        if len(self) == self.pile:
            return self
        return dataclasses.replace(self, rounds=self.rounds + 1)

    def reaching(self, count: int) -> "Sample":
        """The sample with as many more rounds as it takes to have `count` rows."""
        sample = self
        while len(sample) < min(count, self.pile):
            sample = sample.extended()
        return sample


def draw(pile: int, count: int = DEFAULT_COUNT, seed: int = 0) -> Sample:
    """Draws `count` of `pile` rows, or all of them if there are no more."""
    check_integer("count", count)
    check_integer("seed", seed, minimum=0)
    if pile < 1:
        raise InputError("The model has labelled no image, so there is nothing to check.")
    return Sample(pile, min(count, pile), seed)


@dataclasses.dataclass(frozen=True)
class Interval:
    """An estimate and its 95% interval. The estimate is None if no checked row bears on it."""

    estimate: float | None
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class ClassResult:
    """What the sample says of one class.

    Attributes:
        predicted: How many rows the model gave it. With 0, the model may lack the class.
        known: How many more rows a person had given it. They are part of `count` only.
        checked: How many of the `predicted` rows were drawn.
        found: How many answers name it.
        count: How many images are truly of it.
    """

    predicted: int
    known: int
    checked: int
    found: int
    count: Interval
    precision: Interval
    recall: Interval


@dataclasses.dataclass(frozen=True)
class Audit:
    """What a sample proves of the labels as they were when it was drawn.

    Attributes:
        sample: The rounds that were complete.
        right: How many answers agree with the model.
        classes: By label, the most frequent first.
        confusions: (the model's label, the answer, how often), the most frequent first.
        unseen_limit: The most images that a class can have which no label and no answer names.
        mean_score: Of the pile; None unless all scores lie between 0 and 1.
        calibrated: Whether the sample shows that in the surer and in the less sure half of the
            pile, the mean score is within `CALIBRATION_TOLERANCE` of the accuracy.
        threshold: The score from which on labels are at least `target` right. It is None if there
            is no such score, and -inf if that holds for all rows and some have no score.
        vouched: bool [pile]: the rows from `threshold` on, but for those found wrong.
        left_to_check: How many rows are neither vouched for nor answered.
    """

    sample: Sample
    right: int
    skipped: int
    accuracy: Interval
    classes: dict[Hashable, ClassResult]
    confusions: list[tuple[Hashable, Hashable, int]]
    unseen_limit: int
    mean_score: float | None
    calibrated: bool
    target: float
    threshold: float | None
    vouched: np.ndarray = dataclasses.field(compare=False, repr=False)
    left_to_check: int

    def more_checks(self, width: float) -> int | None:
        """How many more checks should make the accuracy's interval at most `width` wide.

        It assumes answers like those so far, and is None if the skipped rows alone are too many.
        """
        sample = self.sample
        while True:
            growth = len(sample) / len(self.sample)
            right, skipped = round(self.right * growth), int(self.skipped * growth)
            interval = _share(sample.pile, len(sample), right, skipped, sample.risk)
            if interval.high - interval.low <= width:
                return len(sample) - len(self.sample)
            if len(sample) == sample.pile:
                return None
            sample = sample.extended()


def check_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise BadSetting(f"`{name}` is {value!r}. Use a fraction between 0 and 1: 0.95 is 95%.")


def evaluate(
    sample: Sample,
    answers: Mapping[int, Hashable],
    predicted: Sequence[Hashable],
    scores: Sequence[float] | np.ndarray | None = None,
    *,
    known: Mapping[Hashable, int] | None = None,
    target: float = DEFAULT_TARGET,
) -> Audit | None:
    """What the last complete round proves, or None until the first one is complete.

    Args:
        answers: A person's label or `SKIPPED`, by row. A row that is absent was not reached yet.
        predicted: [pile] the model's labels, as they were when the sample was drawn.
        scores: float [pile] from that time, higher for surer labels; NaN for none.
        known: How many images outside the pile a person has given each class.
        target: How right the labels must be that the audit vouches for.
    """
    check_fraction("target", target)
    if len(predicted) != sample.pile:
        raise ValueError(f"The sample is of {sample.pile} rows, not of {len(predicted)}.")
    while not all(row in answers for row in sample.rows):
        if sample.rounds == 1:
            return None
        sample = dataclasses.replace(sample, rounds=sample.rounds - 1)

    rows = np.array(sample.rows)
    pairs = collections.Counter((predicted[row], answers[row]) for row in sample.rows)
    is_skipped = np.array([answers[row] is SKIPPED for row in sample.rows])
    is_right = np.array([answers[row] == predicted[row] for row in sample.rows])
    right, skipped = int(is_right.sum()), int(is_skipped.sum())

    scores = np.full(sample.pile, np.nan) if scores is None else np.asarray(scores, float)
    are_chances = bool(np.all((scores >= 0) & (scores <= 1)))
    ranks = np.where(np.isnan(scores), -np.inf, scores)
    threshold = bounds.vouched_score(ranks, rows, ~is_right, target, sample.risk)
    vouched = np.zeros(sample.pile, bool) if threshold is None else ranks >= threshold
    vouched[rows[~is_right]] = False
    is_left = ~vouched
    is_left[rows[~is_skipped]] = False

    return Audit(
        sample=sample,
        right=right,
        skipped=skipped,
        accuracy=_share(sample.pile, len(sample), right, skipped, sample.risk),
        classes=_classes(sample, pairs, collections.Counter(predicted), known or {}),
        confusions=[
            (label, answer, times)
            for (label, answer), times in pairs.most_common()
            if answer is not SKIPPED and answer != label
        ],
        unseen_limit=bounds.upper(sample.pile, len(sample), skipped).quantile(1 - sample.risk),
        mean_score=float(scores.mean()) if are_chances else None,
        calibrated=are_chances and _is_calibrated(scores, rows, is_right, is_skipped, sample.risk),
        target=target,
        threshold=threshold,
        vouched=vouched,
        left_to_check=int(is_left.sum()),
    )


def _share(size: int, checked: int, right: int, skipped: int, risk: float) -> Interval:
    """The share of `size` rows that is right. Only the upper bound counts skipped rows as right."""
    if not checked:
        return Interval(None, 0.0, 1.0)
    low = bounds.lower(size, checked, right).quantile(risk / 2) / size
    high = bounds.upper(size, checked, right + skipped).quantile(1 - risk / 2) / size
    return _around(right / checked, low, high)


def _is_calibrated(
    scores: np.ndarray, rows: np.ndarray, is_right: np.ndarray, is_skipped: np.ndarray, risk: float
) -> bool:
    is_surer = scores > np.median(scores)
    for half in (is_surer, ~is_surer):
        if not half.any():
            continue
        drawn, mean = half[rows], scores[half].mean()
        counts = (half, drawn, is_right[drawn], is_skipped[drawn])
        size, checked, right, skipped = (int(mask.sum()) for mask in counts)
        accuracy = _share(size, checked, right, skipped, risk)
        if max(mean - accuracy.low, accuracy.high - mean) > CALIBRATION_TOLERANCE:
            return False
    return True


def _around(estimate: float | None, low: float, high: float) -> Interval:
    if estimate is not None:
        estimate = min(max(estimate, low), high)
    return Interval(estimate, low, high)


def _classes(
    sample: Sample,
    pairs: collections.Counter,
    predicted: collections.Counter,
    known: Mapping[Hashable, int],
) -> dict[Hashable, ClassResult]:
    """A class's images are its hits, which the model gave it, and its misses among the rest.

    Given how many rows were drawn from either part, the two are independent samples.
    """
    checked: collections.Counter = collections.Counter()
    found: collections.Counter = collections.Counter()
    for (label, answer), times in pairs.items():
        checked[label] += times
        found[answer] += times
    skipped = found.pop(SKIPPED, 0)
    totals = _estimated_totals(pairs, predicted, checked)
    tail = sample.risk / 2

    results = {}
    for label in dict.fromkeys([*predicted, *found, *known]):
        hits, skipped_inside = pairs[label, label], pairs[label, SKIPPED]
        misses, skipped_outside = found[label] - hits, skipped - skipped_inside
        inside = (predicted[label], checked[label])
        outside = (sample.pile - predicted[label], len(sample) - checked[label])
        fewest_hits = bounds.lower(*inside, hits)
        most_hits = bounds.upper(*inside, hits + skipped_inside)
        fewest_misses = bounds.lower(*outside, misses)
        most_misses = bounds.upper(*outside, misses + skipped_outside)

        precision = _share(*inside, hits, skipped_inside, sample.risk)
        recall = None
        if found[label] and totals[label] and (checked[label] or not predicted[label]):
            recall = predicted[label] * (precision.estimate or 0) / totals[label]
        settled = known.get(label, 0)
        results[label] = ClassResult(
            predicted=predicted[label],
            known=settled,
            checked=checked[label],
            found=found[label],
            count=_around(
                settled + round(totals[label]),
                settled + bounds.quantile_of_sum(fewest_hits, fewest_misses, tail),
                settled + bounds.quantile_of_sum(most_hits, most_misses, 1 - tail),
            ),
            precision=precision,
            recall=_around(
                recall,
                bounds.quantile_of_fraction(fewest_hits, most_misses, tail),
                bounds.quantile_of_fraction(most_hits, fewest_misses, 1 - tail),
            ),
        )
    order = sorted(results, key=lambda label: (-(results[label].count.estimate or 0), str(label)))
    return {label: results[label] for label in order}


def _estimated_totals(
    pairs: collections.Counter, predicted: collections.Counter, checked: collections.Counter
) -> dict[Hashable, float]:
    """Divides each predicted class as its answers divide (Olofsson et al., 2014)."""
    totals: dict[Hashable, float] = collections.defaultdict(float)
    answered = {label: checked[label] - pairs[label, SKIPPED] for label in predicted}
    for (label, answer), times in pairs.items():
        if answer is not SKIPPED:
            totals[answer] += predicted[label] * times / answered[label]
    for label, size in predicted.items():
        if not answered[label]:
            totals[label] += size
    return totals
