"""Meta-Dataset's records and episodes. Importing this package does not import TensorFlow."""

from scone_tf.core.episode import Batch, Episode
from scone_tf.core.errors import InputError
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.datasets import (
    batches,
    class_names,
    episodes,
    meta_dataset_preprocessing,
    numpy_batches,
    numpy_episodes,
)
from scone_tf.data.episode_config import EpisodeConfig

__all__ = [
    "Augmentation",
    "Batch",
    "Episode",
    "EpisodeConfig",
    "InputError",
    "Preprocessing",
    "Reading",
    "batches",
    "class_names",
    "episodes",
    "meta_dataset_preprocessing",
    "numpy_batches",
    "numpy_episodes",
]
