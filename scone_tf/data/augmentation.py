"""Random crops and flips, drawn in NumPy so that they depend on the episode's number alone."""

import dataclasses

import numpy as np

from scone_tf.core.errors import check_choice, check_integer, check_number
from scone_tf.core.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """What happens to training images in place of the centre crop.

        augmentation = Augmentation(flip=True, jitter=4)

    Attributes:
        flip: Mirror half of the images, left to right.
        jitter: Pixels of reflected padding on each side, for the crop to move in.
        min_area: If set, crop from this share of the area to all of it, with an aspect ratio from
            3/4 to 4/3, and resize. Otherwise crop `image_size` pixels at a random place.
    """

    flip: bool = True
    jitter: int = 0
    min_area: float | None = None

    def __post_init__(self) -> None:
        check_choice("flip", self.flip, (True, False))
        check_integer("jitter", self.jitter, 0)
        if self.min_area is not None:
            check_number("min_area", self.min_area, 0.01, 1)

    def boxes(
        self, count: int, preprocessing: Preprocessing, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws crops of the resized and padded images.

        Returns:
            float32 [count, 4]: the first row, first column, last row and last column, as fractions
            of the last pixel's position. A flip swaps the two columns.
        """
        side = preprocessing.resized_size + 2 * self.jitter
        extent = np.full((count, 2), preprocessing.image_size)
        if self.min_area is not None:
            # As in torchvision: the first of ten tries that fits, else the whole image.
            area = rng.uniform(self.min_area, 1, (count, 10)) * side**2
            ratio = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), (count, 10)))
            tries = np.sqrt(np.stack([area / ratio, area * ratio], -1)).round().clip(1)
            tries = np.concatenate([tries, np.full((count, 1, 2), side)], 1).astype(np.int64)
            extent = tries[np.arange(count), (tries <= side).all(-1).argmax(1)]
        first = rng.integers(0, side - extent + 1)
        boxes = np.concatenate([first, first + extent - 1], 1) / max(side - 1, 1)
        flipped = (rng.random(count) < 0.5) & self.flip
        boxes[flipped] = boxes[flipped][:, [0, 3, 2, 1]]
        # Rounding must not push an edge outside the image, where TensorFlow would fill in black.
        return boxes.clip(1e-6, 1 - 1e-6).astype(np.float32)
