"""The two kinds of data that learners consume."""

from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any  # A TensorFlow tensor or a NumPy array; docstrings give the shapes.


class Episode(NamedTuple):
    """One few-shot task. Learners derive its way and shots from the labels.

        episode = next(numpy_episodes("RECORDS", "omniglot", "test"))
        print(episode.support_images.shape, episode.support_labels)

    Attributes:
        support_images: [support, size, size, 3], grouped by class.
        support_labels: int32 [support], from 0 to way - 1.
        query_images: [query, size, size, 3], grouped by class.
        query_labels: int32 [query].
        class_ids: int32 [way], each label's class id in the source's spec.
        support_records: int32 [support], each image's position in its class's file.
        query_records: int32 [query].
        source: int32 [], a position in the list of sources.
    """

    support_images: Tensor
    support_labels: Tensor
    query_images: Tensor
    query_labels: Tensor
    class_ids: Tensor
    support_records: Tensor
    query_records: Tensor
    source: Tensor


class Batch(NamedTuple):
    """Labelled images of one source, for ordinary classification.

        batch = next(numpy_batches("RECORDS", "omniglot", "train", 8))
        print(batch.images.shape, batch.labels)

    Attributes:
        images: [batch, size, size, 3].
        labels: int32 [batch], counted from the split's first class.
        class_ids: int32 [batch], class ids in the source's spec.
        records: int32 [batch], each image's position in its class's file.
        source: int32 [], a position in the list of sources.
    """

    images: Tensor
    labels: Tensor
    class_ids: Tensor
    records: Tensor
    source: Tensor
