"""Importance weights over standardised difficulty (Arnold et al., 2021)."""

import math

import tensorflow as tf

from scone_tf.core.episode import Tensor

SCHEMES = ("baseline", "easy", "hard", "curriculum", "uniform")
BOUND = 2.58  # Holds 99% of a normal distribution.


def _truncated_normal(z: Tensor, centre: Tensor) -> Tensor:
    """The density at z of a unit normal about `centre`, cut to ±BOUND."""
    below, above = (tf.math.erf((edge - centre) / math.sqrt(2)) for edge in (-BOUND, BOUND))
    return tf.exp(-tf.square(z - centre) / 2) / math.sqrt(2 * math.pi) / ((above - below) / 2)


def importance_weight(scheme: str, z: Tensor, progress: Tensor) -> Tensor:
    """The scheme's density over the normal one, and 1 beyond ±BOUND, as its authors' code has it.

    Args:
        z: float64, difficulties in standard deviations from their mean.
        progress: float64 [], the share of all planned episodes that has been consumed.
    """
    proposal = _truncated_normal(z, tf.zeros_like(z))
    if scheme == "curriculum":
        target = _truncated_normal(z, BOUND * (2 * progress - 1))
    elif scheme == "uniform":
        target = tf.ones_like(z) / (2 * BOUND)
    elif scheme == "baseline":
        target = proposal
    else:
        target = tf.cast(z <= 0 if scheme == "easy" else z >= 0, z.dtype) / BOUND
    return tf.where(tf.abs(z) <= BOUND, target / proposal, tf.ones_like(z))
