"""Importing this registers a TFDS dataset that downloads nothing."""

import tensorflow_datasets as tfds

from tests.data.helpers import noise


class ToyBirds(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "photo": tfds.features.Image(),
            "mask": tfds.features.Image(shape=(None, None, 1)),
            "species": tfds.features.ClassLabel(names=["wren", "owl", "unseen"]),
            "size": tfds.features.ClassLabel(num_classes=2),
        }
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("photo", "species")
        )

    def _split_generators(self, _):
        labels = {"train": {0: 0, 1: 1, 2: 0}, "small": {0: 0}, "val": {3: 1}, "test": {4: -1}}
        return {split: self._generate_examples(pairs) for split, pairs in labels.items()}

    def _generate_examples(self, labels):
        for seed, label in labels.items():
            pixels = noise(seed)
            yield (
                seed,
                {"photo": pixels, "mask": pixels[..., :1], "species": label, "size": seed // 4},
            )
