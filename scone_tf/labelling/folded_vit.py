"""A vision transformer's views, with all that is constant folded into its dense layers.

It equals `ViT` with `views` but for rounding, and needs no TensorFlow. `fused_vit` runs the same
weights on TensorFlow's faster kernels.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from scone_tf.core import patches
from scone_tf.core.preprocessing import Preprocessing

Dense = tuple[Any, Any]  # A kernel [inputs, outputs] and a bias [outputs].


class Block(NamedTuple):
    """`attend` gives the queries, keys and values side by side."""

    attend: Dense
    output: Dense
    expand: Dense
    contract: Dense


def applies(settings: Mapping[str, Any]) -> bool:
    """Whether a `ViT` with these settings can be folded."""
    return bool(settings.get("views")) and not settings["gated"]


def _centred(x: np.ndarray) -> np.ndarray:
    return x - x.mean(-1, keepdims=True)


class FoldedViT:
    """Whatever is added to a token has a mean of zero here, so a layer norm only has to rescale.

    Args:
        settings: The arguments of the `ViT`.
        weights: Its weights by path, and each norm's values as 'gamma:NAME' and 'beta:NAME'.
        precision: Of the matrix products. The sum of the branches stays in float32.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        weights: Mapping[str, np.ndarray],
        preprocessing: Preprocessing,
        precision: str = "float32",
    ) -> None:
        self.precision = precision
        self.heads, self.epsilon = settings["heads"], settings["epsilon"]
        self._patch = settings["patch_size"]
        self._side = preprocessing.image_size // self._patch
        self._views = [(name.split(":")[0], int(name.split(":")[1])) for name in settings["views"]]
        self._depth, self._final = settings["depth"], (weights["gamma:norm"], weights["beta:norm"])

        std, mean = (np.tile(x, self._patch**2) for x in (preprocessing.std, preprocessing.mean))
        kernel = _centred(weights["patches/kernel"]) / (255 * std[:, None])
        # Centred pixels are whole numbers up to 128, which bfloat16 holds exactly.
        bias = _centred(weights["patches/bias"]) + (128 - 255 * mean) @ kernel
        self.patch_layer = self._narrow(kernel.astype(np.float32)), bias.astype(np.float32)
        tokens, positions = weights["backbone/tokens"], weights["backbone/positions"]
        resize = patches.bicubic_weights(len(positions), self._side, len(tokens) > 1)
        positions = resize @ np.tensordot(resize, positions, 1)
        self.positions = _centred(positions.reshape(self._side**2, -1))
        self.tokens = _centred(tokens)
        last = max(number for _, number in self._views)
        self.blocks = [self._folded(weights, f"block{number}") for number in range(last)]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Maps uint8 [count, size, size, 3] to float32 [count, views * width]."""
        patch, side = self._patch, self._side
        strips = images[:, : side * patch, : side * patch].reshape(-1, patch, side, patch * 3)
        x = strips.transpose(0, 2, 1, 3).reshape(len(images), side**2, -1)
        found = {}
        for number, tokens in enumerate(self.after_each_block(x), 1):
            for kind in (kind for kind, at in self._views if at == number):
                found[kind, number] = self._view(kind, np.asarray(tokens), number == self._depth)
        return np.concatenate([found[view] for view in self._views], 1)

    def after_each_block(self, pixels: np.ndarray) -> Iterator[Any]:
        """Maps uint8 [count, patches, values] to standardised tokens [count, tokens, width]."""
        from scipy import special

        x = self._apply(self.patch_layer, pixels.astype(np.float32) - 128) + self.positions
        x = np.concatenate([np.repeat(self.tokens[None], len(x), 0), x], 1)
        for block in self.blocks:
            y = self._apply(block.attend, self._rescaled(x)).reshape(
                *x.shape[:2], 3, self.heads, -1
            )
            queries, keys, values = y.transpose(2, 0, 3, 1, 4)
            y = special.softmax(queries @ keys.swapaxes(2, 3), -1) @ values
            x = x + self._apply(block.output, y.swapaxes(1, 2).reshape(x.shape))
            y = self._apply(block.expand, self._rescaled(x))
            x = x + self._apply(block.contract, y * special.ndtr(y))
            yield self._rescaled(x)

    def _narrow(self, x: Any) -> Any:
        """Rounds to the precision. NumPy has fast products only in float32, so it stays that."""
        if self.precision == "float32":
            return x
        bits = np.asarray(x, np.float32).view(np.uint32)  # ml_dtypes takes too long to import.
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)

    def _apply(self, layer: Dense, x: Any) -> Any:
        return self._narrow(x) @ layer[0] + layer[1]

    def _rescaled(self, x: np.ndarray) -> np.ndarray:
        return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + self.epsilon)

    def _folded(self, weights: Mapping[str, np.ndarray], block: str) -> Block:
        """A rounded bias shifts all tokens alike, so only those that a kernel fuses are narrow."""

        def after(norm: str, layer: str, factor: float = 1) -> Dense:
            gamma, beta = weights[f"gamma:{block}.{norm}"], weights[f"beta:{block}.{norm}"]
            kernel, bias = weights[f"{block}.{layer}/kernel"], weights[f"{block}.{layer}/bias"]
            return (factor * gamma)[:, None] * kernel, factor * (beta @ kernel + bias)

        def before(gain: str, layer: str, offset: np.ndarray | None = None) -> Dense:
            kernel, bias = weights[f"{block}.{layer}/kernel"], weights[f"{block}.{layer}/bias"]
            bias, gains = (
                bias if offset is None else bias + offset @ kernel,
                weights[f"{block}/{gain}"],
            )
            return self._narrow(_centred(kernel * gains)), _centred(bias * gains)

        scale = (self.tokens.shape[1] // self.heads) ** -0.5
        query, key, value = (
            after("norm1", "query", scale),
            after("norm1", "key"),
            after("norm1", "value"),
        )
        expand = after("norm2", "expand")
        # The softmax ignores the keys' bias and passes on the values'. Both would cost precision.
        bias = np.pad(query[1], (0, 2 * len(query[1])))
        return Block(
            (self._narrow(np.hstack([query[0], key[0], value[0]])), self._narrow(bias)),
            before("gain1", "output", value[1]),
            (self._narrow(expand[0]), self._narrow(expand[1])),
            before("gain2", "contract"),
        )

    def _view(self, kind: str, tokens: np.ndarray, is_last: bool) -> np.ndarray:
        """As `backbones.views.view`. It uses no BLAS, whose threads would hinder TensorFlow's."""
        own = tokens[:, len(self.tokens) :]
        if kind == "class":
            pooled = tokens[:, 0]
        elif kind == "centre":
            weights = patches.centre_weights(self._side)
            pooled = np.einsum("t,ctw->cw", weights / weights.sum(), own)
        elif kind == "mean":
            pooled = own.mean(1)
        else:
            deviations = own - own.mean(1, keepdims=True)
            variance = np.einsum("ctw,ctw->cw", deviations, deviations) / self._side**2
            pooled = np.log(np.sqrt(variance + 1e-12) + patches.LEAST_SPREAD)
        if kind == "class" or (is_last and kind != "spread"):
            pooled = pooled * self._final[0] + self._final[1]
        return pooled / np.sqrt(np.maximum(np.square(pooled).sum(1, keepdims=True), 1e-12))
