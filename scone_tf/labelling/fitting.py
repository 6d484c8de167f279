"""Fits a scorer to examples that have their features, and judges it on them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.encoding.encoder import Encoder
from scone_tf.encoding.pixels import Encoded
from scone_tf.heads.base import Head, fitting_signature
from scone_tf.items.item import PERSON, Item
from scone_tf.labelling import groups, report, validation
from scone_tf.labelling.examples import features_of, numbered, pixels_of
from scone_tf.labelling.options import Options, export_format
from scone_tf.labelling.prediction import Predictor, check_can_reject
from scone_tf.labelling.report import Report
from scone_tf.labelling.scorer import Scorer, comparable
from scone_tf.labelling.validation import Judge, OutOfFold
from scone_tf.learners.episodic import AdaptsTo

# Up to this many examples, each is left out alone. Beyond, the total work stays about the same.
_ONE_AT_A_TIME = 50
_LEAST_FOLDS = 10
_FEW_FOLDS = 5  # Where a fold tunes the encoder, or the head needs many queries at once.


@dataclasses.dataclass(frozen=True)
class Fitted:
    """Everything that a classifier has learnt.

    Attributes:
        options: Those that it was fitted with.
        examples: With their features, and their pixels too if the encoder adapts to examples.
        of_no_class: The images that a person has put in no class.
        held: The results behind the `report`. A loaded classifier lacks them.
    """

    options: Options
    encoder: Encoder
    examples: Sequence[Encoded]
    scorer: Scorer
    report: Report
    of_no_class: Sequence[Item] = ()
    held: OutOfFold | None = None

    @property
    def items(self) -> list[Item]:
        return [example.item for example in self.examples]

    @property
    def features(self) -> np.ndarray:
        """The examples', float32 [count, feature_size]."""
        return features_of(self.examples, self.encoder.feature_size)

    def with_options(self, **changes: Any) -> "Fitted":
        """Changes settings that need no new fit, such as those for 'unknown'."""
        options = dataclasses.replace(self.options, **changes)
        check_can_reject(options, self.report.classes, self.report.untaught)
        scorer = dataclasses.replace(self.scorer, limit=options.limit(self.report.max_distance))
        return dataclasses.replace(self, options=options, scorer=scorer)

    def check_takes_any_few(self, reason: str) -> None:
        if self.scorer.head.transductive:
            title = self.scorer.head.title
            raise InputError(f"{title} is transductive: it needs all images at once, but {reason}.")

    def export(self, path: Path, form: str | None = None) -> None:
        from scone_tf.labelling import export  # Late, since few runs need its converters.

        self.check_takes_any_few("an export takes any few. Choose another head")
        form, labels_blank = export_format(path, form), self.report.blank > 0
        export.write(self.encoder, self.scorer, path.resolve(), form, labels_blank)

    def predictor(self) -> Predictor:
        return Predictor(
            self.options,
            self.report,
            [*self.items, *self.of_no_class],
            self.encoder.reading,
            self.encoder.with_shortcut(self.scorer.needs_rest).encode_batches,
            self.scorer.scores,
            self.scorer.head.transductive,
        )


def check_way(encoder: Encoder, head: Head, way: int) -> None:
    head.check_way(way, "Choose another head, such as 'means'.")
    if encoder.learner.adapts_to is AdaptsTo.LABELS:  # It tunes through its own head.
        encoder.learner.head.check_way(way, "Use a model that takes any, such as Proto-MAML.")


def names_of(
    options: Options, encoder: Encoder, head: Head, classes: Sequence[Any]
) -> np.ndarray | None:
    """The classes' vectors, float32 [way, feature_size], if the head reads names."""
    return encoder.embed_texts(options.sentences(classes)) if head.reads_names else None


def fit(
    options: Options,
    encoder: Encoder,
    head: Head,
    examples: Sequence[Encoded],
    of_no_class: Sequence[Item] = (),
    *,
    head_state: Any = None,
    judge: Judge | None = None,
    held: OutOfFold | None = None,
    before_fold: Callable[[], None] | None = None,
) -> Fitted:
    """Fits the head, the temperature and the limit.

    Args:
        examples: With their features under the `encoder`.
        head_state: The head's, if it is known already.
        judge: A faster way than fitting the head anew for each fold.
        held: The results of cross-validation, if they are known already.
        before_fold: As for `validation.out_of_fold`.
    """
    classes, labels = numbered(examples, options.all_classes(x.item.label for x in examples))
    features = features_of(examples, encoder.feature_size)
    items, saw_labels = [x.item for x in examples], encoder.learner.adapts_to is AdaptsTo.LABELS
    check_way(encoder, head, len(classes))
    names = names_of(options, encoder, head, classes)
    scorer = Scorer.fit(head, features, labels, classes, head_state, names)
    scorer.check_transductive(features)
    vectors = comparable(head, features)
    copy_distance, copies = copies_among(examples, vectors)
    if held is None:
        folds = _count_folds(head, labels, tunes_encoder=saw_labels and judge is None)
        if judge is None and saw_labels:
            judge = _by_adapting(encoder, head, examples)
        judge = judge or by_refitting(head, features, labels, names)
        held = cross_validate(examples, copies, judge, folds, before_fold, classes)
    if saw_labels and len(held.labels):  # Such features lie too far from the other classes.
        limit = report.unknown_limit(held, held.all_distances, held.labels)
    else:
        some = validation.affordable(np.arange(len(labels)), len(classes))
        limit = report.unknown_limit(
            held, np.asarray(scorer.distances(vectors[some])), labels[some]
        )
    paths = [item.path or f"example {position}" for position, item in enumerate(items)]
    summary = Report.of(
        classes,
        labels,
        held,
        limit,
        accepted=sum(item.labelled_by != PERSON for item in items),
        blank=sum(example.is_blank for example in examples),
        near_copies=[(paths[first], paths[copy]) for first, copy in groups.by_first(copies)],
        copy_distance=copy_distance,
    )
    scorer = dataclasses.replace(scorer, factor=report.logit_factor(held))
    return Fitted(options, encoder, examples, scorer, summary, of_no_class, held).with_options()


def copies_among(
    examples: Sequence[Encoded], vectors: np.ndarray
) -> tuple[float, list[tuple[int, int]]]:
    """The distance of near copies, and the pairs of examples that are not independent."""
    limit = groups.copy_distance(vectors, numbered(examples)[1])
    return limit, groups.dependent([example.item for example in examples], vectors, limit)


def cross_validate(
    examples: Sequence[Encoded],
    copies: Sequence[tuple[int, int]],
    judge: Judge,
    folds: int,
    before_fold: Callable[[], None] | None = None,
    classes: Sequence[Any] = (),
) -> OutOfFold:
    """Tests a person's labels only, and leaves their groups and near `copies` out with them."""
    items = [example.item for example in examples]
    is_persons = np.array([item.labelled_by == PERSON for item in items])
    (classes, labels), numbers = numbered(examples, classes), groups.numbered(items, copies)
    return validation.out_of_fold(
        labels, judge, folds, numbers, is_persons, before_fold, len(classes)
    )


def by_refitting(
    head: Head, features: np.ndarray, labels: np.ndarray, names: np.ndarray | None = None
) -> Judge:
    traced = _traced_fit(head, features.shape[1], names is not None)
    return lambda kept, out: traced(features[kept], labels[kept], names, features[out])


@functools.lru_cache(maxsize=1)
def _traced_fit(head: Head, feature_size: int, named: bool) -> Callable[..., tuple[Tensor, Tensor]]:
    """One trace for supports of any size, which a caller that fits often gets again."""

    def fit_and_score(
        features: Tensor, labels: Tensor, names: Tensor | None, left_out: Tensor
    ) -> tuple[Tensor, Tensor]:
        return Scorer.fit(head, features, labels, names=names).logits_and_distances(left_out)

    signature = [*fitting_signature(feature_size, named), tf.TensorSpec([None, feature_size])]
    return tf.function(fit_and_score, signature, autograph=False)


def _by_adapting(encoder: Encoder, head: Head, examples: Sequence[Encoded]) -> Judge:
    """Tunes the encoder again in each fold, so that it has not seen the left-out labels."""
    pixels, labels = pixels_of(examples), numbered(examples)[1]

    def judge(kept: np.ndarray, out: np.ndarray) -> tuple[Tensor, Tensor]:
        state, head_state = encoder.adapt([pixels[i] for i in kept], labels[kept])
        features = encoder.with_state(state).embed_all(pixels)
        head_state = head_state if head is encoder.learner.head else None
        scorer = Scorer.fit(head, features[kept], labels[kept], state=head_state)
        return scorer.logits_and_distances(features[out])

    return judge


def _count_folds(head: Head, labels: np.ndarray, tunes_encoder: bool) -> int:
    shots = np.bincount(labels)
    if head.transductive:  # Its queries should hold every class, as the real ones will.
        return int(shots[shots > 1].min(initial=_FEW_FOLDS))
    if tunes_encoder:
        return _FEW_FOLDS
    return max(_ONE_AT_A_TIME**2 // max(int(shots[shots > 1].sum()), 1), _LEAST_FOLDS)
