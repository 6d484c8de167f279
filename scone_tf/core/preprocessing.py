"""How a model wants its images. Saved with the model, so every command treats them alike."""

import dataclasses

from scone_tf.core.errors import BadSetting, check_choice, check_integer, check_number

RESIZES = ("squash", "shorter_side", "meta_dataset", "meta_baseline")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Resize to `resized_size`, take the centre `image_size`, then standardise.

        preprocessing = Preprocessing(224, resize="shorter_side", crop_fraction=0.875)

    Attributes:
        image_size: Side of the square that the network sees.
        resize: 'squash' (antialiased, the aspect ratio is lost); 'shorter_side' (antialiased, the
            longer side is cropped); 'meta_dataset' (upstream's: corners aligned, no
            antialiasing); 'meta_baseline' (upstream's to 126/146 of the size, then enlarged).
        interpolation: 'bilinear' or 'bicubic', for the first two.
        crop_fraction: `image_size` over `resized_size`.
        mean: The mean of each channel, for pixels from 0 to 1.
        std: The standard deviation of each channel, on the same scale.
        crop_rounding: Where 'shorter_side' starts a crop that cannot be centred exactly: 'down',
            as transformers does, or at the 'even' pixel, as timm and torchvision do.
    """

    image_size: int = 128
    resize: str = "squash"
    interpolation: str = "bilinear"
    crop_fraction: float = 1.0
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop_rounding: str = "down"

    def __post_init__(self) -> None:
        check_integer("image_size", self.image_size, 1, 4096)
        check_choice("resize", self.resize, RESIZES)
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic"))
        check_choice("crop_rounding", self.crop_rounding, ("down", "even"))
        check_number("crop_fraction", self.crop_fraction, 0.1, 1)
        for name, minimum in (("mean", 0), ("std", 1e-6)):
            values = getattr(self, name)
            if not isinstance(values, tuple | list) or len(values) != 3:
                raise BadSetting(f"`{name}` is {values!r}. Give one number per colour channel.")
            for value in values:
                check_number(name, value, minimum)
            object.__setattr__(self, name, tuple(values))

    @property
    def is_upstream(self) -> bool:
        """Whether it decodes and resizes as Meta-Dataset's code does."""
        return self.resize in ("meta_dataset", "meta_baseline")

    @property
    def crops(self) -> bool:
        """Whether the network misses a part of some pictures."""
        return self.resize == "shorter_side" or self.crop_fraction < 1

    @property
    def resized_size(self) -> int:
        return int(self.image_size / self.crop_fraction + 1e-6)  # Rounded down, as timm does.
