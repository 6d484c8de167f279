"""Labels one image with a saved default classifier, and never starts TensorFlow.

That start takes ten times as long as the image does.
"""

import dataclasses
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.encoding import fingerprints
from scone_tf.images.intake import UnreadableImage
from scone_tf.labelling import examples, folded_vit, settings, trust
from scone_tf.labelling.labelling import Job
from scone_tf.labelling.prediction import Prediction, decided
from scone_tf.labelling.reader import Reader
from scone_tf.system import tensor_file


class _PillowReader(Reader):
    def _pixels(self, data: bytes) -> np.ndarray:
        """As `data.images` does for 'shorter_side'. Pillow's 8-bit resize would round otherwise."""
        wanted = self._preprocessing
        try:
            pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), np.float32)
        except OSError:
            raise UnreadableImage("it is damaged") from None
        kept = np.minimum(pixels.shape[:2], 16 * min(pixels.shape[:2]))
        top, left = (pixels.shape[:2] - kept) // 2
        pixels = pixels[top : top + kept[0], left : left + kept[1]]
        height, width = kept * wanted.resized_size // kept.min()
        for length in (width, height):  # Each turn resizes the rows, and then swaps the two axes.
            size, start = (length, len(pixels)), (length - wanted.image_size) // 2
            planes = [Image.fromarray(pixels[..., channel]) for channel in range(3)]
            planes = [plane.resize(size, Image.Resampling.BICUBIC) for plane in planes]
            pixels = np.dstack([np.asarray(plane) for plane in planes])
            pixels = np.floor(pixels.clip(0, 255) + 0.5)[:, start : start + wanted.image_size]
            pixels = pixels.swapaxes(0, 1)
        return (255 - pixels if self.reading.invert else pixels).astype(np.uint8)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


@dataclasses.dataclass
class Classifier:
    """As much of a `FewShotClassifier` as `predict` needs. The arrays are those of its file."""

    model: str
    unknown: bool
    max_distance: float | None
    report_: trust.Report
    examples: list[examples.Example]
    reader: Reader
    network: folded_vit.FoldedViT
    arrays: dict[str, np.ndarray]
    views: int
    factor: float

    def job(self) -> Job:
        rejects = self.unknown or self.max_distance is not None
        return Job(self.report_, self.examples, self.reader.reading, rejects, self._predictions)

    def _predictions(
        self, paths: Sequence[str], top_k: int
    ) -> Iterator[tuple[Prediction, str | None]]:
        classes, limit = [name for name, _ in self.report_.shots], self.max_distance
        if limit is None and self.unknown:
            limit = self.report_.max_distance
        files = fingerprints.of_files(paths, None)
        for pixels, file in zip(self.reader.each(paths, ahead=1), files, strict=True):
            if isinstance(pixels, UnreadableImage):
                yield Prediction(error=str(pixels)), None
                continue
            with threadpool_limits(1):  # On a busy machine, threads wait for each other.
                features = self.network(pixels[None])[0]
            logits = self.factor * (features @ self.arrays["state:0"] + self.arrays["state:1"])
            odds = np.exp(logits - logits.max())
            cosines = self.arrays["means"] @ _unit(features.reshape(self.views, -1)[:2].sum(0))
            result = decided(classes, odds / odds.sum(), max(1 - cosines.max(), 0), limit, top_k)
            yield result, file.digest if file else None


def load(path: Path) -> Classifier | None:
    """Returns None for any other classifier, and for a file whose fault the full loader names."""
    if not path.is_file():
        return None
    arrays, description = tensor_file.read(path, "classifier", settings.CLASSIFIER_FORMAT)
    try:
        return _of(arrays, description) if _is_default(description) else None
    except (LookupError, ValueError, TypeError, AttributeError):
        return None


def _head(description: dict[str, Any]) -> dict[str, Any]:
    return description["head"] or description["model"]["learner"]["head"]


def _is_default(description: dict[str, Any]) -> bool:
    model = description["model"]
    resizing = [model["preprocessing"][x] for x in ("resize", "interpolation", "crop_rounding")]
    return (
        model["learner"]["kind"] in ("MetricLearner", "Dipa")
        and model["backbone"]["kind"] == "ViT"
        and folded_vit.applies(model["backbone"])
        and _head(description)["kind"] == "ViewRidgeHead"
        and resizing == ["shorter_side", "bicubic", "down"]
        and not description["reading"]["framing"]
    )


def _of(arrays: dict[str, np.ndarray], description: dict[str, Any]) -> Classifier:
    model, stored = description["model"], description["settings"]
    preprocessing, report = (
        Preprocessing(**model["preprocessing"]),
        trust.from_description(description),
    )
    tuned = {name.split(":")[1]: x for name, x in arrays.items() if name.startswith("weights:")}
    weights = arrays | tuned
    precision = description.get("precision", "float32")
    network = folded_vit.FoldedViT(model["backbone"], weights, preprocessing, precision)
    size, way = len(model["backbone"]["views"]) * model["backbone"]["width"], len(report.shots)
    if arrays["state:0"].shape != (size, way) or len(arrays["means"]) != way:
        raise ValueError
    return Classifier(
        stored["model"] or model["origin"]["name"], stored["unknown"], stored["max_distance"],
        report, examples.from_description(description),
        _PillowReader(preprocessing, Reading.from_json(description["reading"])), network, arrays,
        _head(description)["views"], float(description["factor"]),
    )  # fmt: skip
