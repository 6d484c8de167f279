"""Drawn pictures of leaves on the ground, which stand in for photos in the tutorials."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SPECIES = ("beech", "clover", "maple", "oak", "willow")
_SIDE = 160
_OVERSAMPLING = 2
_FOLIAGE = np.array([(58, 125, 50), (120, 160, 55), (205, 165, 50), (190, 90, 40)])
_GROUNDS = np.array([(95, 75, 55), (185, 175, 155), (70, 80, 70), (150, 150, 155)])
_STALK = np.array([(0.0, 0.0), (0.03, -1.15)])

# An outline [points, 2] and its veins [veins, 2, 2]. The tip is at y = 1, and the stalk below.
_Shape = tuple[np.ndarray, np.ndarray]


def _long_leaf(width: float, lobes: float, depth: float) -> _Shape:
    along = np.linspace(0, 1, 120)
    half = width * np.sin(np.pi * along) ** 0.8 * (1 - depth * np.cos(np.pi * lobes * along) ** 4)
    edge = np.stack([half, 1.8 * along - 0.8], 1)
    ribs = [[(0, y - 0.2), (side * 0.7 * x, y)] for x, y in edge[24:108:16] for side in (-1, 1)]
    return np.vstack([edge, edge[::-1] * (-1, 1)]), np.array([[(0, 0), (0, 0.9)], *ribs])


def _round_leaf(lobes: int, pointed: bool, depth: float) -> _Shape:
    angle = np.linspace(-np.pi, np.pi, 360)
    if pointed:
        radius = (1 - depth * np.abs(np.sin(lobes * angle / 2))) * (1 - 0.04 * angle**2)
        radius += 0.04 * np.abs(np.sin(15 * angle))
    else:
        radius = 0.9 * (1 - depth + depth * np.abs(np.cos(lobes * angle / 2)) ** 0.4)
    tips = 2 * np.pi * (np.arange(lobes) - lobes // 2) / lobes
    veins = [[(0, 0), (0.65 * np.sin(tip), 0.65 * np.cos(tip))] for tip in tips]
    return radius[:, None] * np.stack([np.sin(angle), np.cos(angle)], 1), np.array(veins)


def _shape(species: str, rng: np.random.Generator) -> _Shape:
    if species == "beech":
        return _long_leaf(rng.uniform(0.36, 0.58), 14, 0.06)
    if species == "oak":
        return _long_leaf(rng.uniform(0.4, 0.6), int(rng.integers(4, 7)), rng.uniform(0.25, 0.55))
    if species == "willow":
        return _long_leaf(rng.uniform(0.13, 0.27), 20, 0.04)
    if species == "maple":
        return _round_leaf(5, True, rng.uniform(0.35, 0.55))
    return _round_leaf(3, False, 0.95)


def _colour(values: np.ndarray) -> tuple[int, ...]:
    return tuple(np.clip(values, 0, 255).astype(int).tolist())


def draw_leaf(species: str, rng: np.random.Generator) -> bytes:
    """A JPEG of one leaf, with a random colour, pose and ground."""
    side = _SIDE * _OVERSAMPLING
    ground = rng.choice(_GROUNDS)
    image = Image.new("RGB", (side, side), _colour(ground))
    pen = ImageDraw.Draw(image)
    for x, y, size in rng.uniform((0, 0, 2), (side, side, 14), (200, 3)):
        pen.ellipse((x - size, y - size, x + size, y + size), _colour(ground + rng.normal(0, 12)))

    turn = rng.uniform(0, 2 * np.pi)
    pose = np.array([(np.cos(turn), np.sin(turn)), (-np.sin(turn), np.cos(turn))])
    pose = (pose + rng.normal(0, 0.08, (2, 2))) * side * rng.uniform(0.28, 0.42)
    centre = side * rng.uniform(0.44, 0.56, 2)

    def placed(points: np.ndarray, shift: float = 0) -> list[float]:
        return (points @ pose + centre + shift).ravel().tolist()

    outline, veins = _shape(species, rng)
    foliage = rng.choice(_FOLIAGE) + rng.normal(0, 12, 3)
    pen.polygon(placed(outline, shift=5), _colour(0.55 * ground))  # The shadow.
    pen.polygon(placed(outline), _colour(foliage))
    for line in (_STALK, *veins):
        pen.line(placed(line), _colour(0.65 * foliage), width=3)
    buffer = io.BytesIO()
    blur = ImageFilter.GaussianBlur(rng.uniform(0, 0.8))
    image.reduce(_OVERSAMPLING).filter(blur).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
