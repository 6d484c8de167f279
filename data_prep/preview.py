"""Draws one episode of each source, to show at a glance what a model will be given."""

import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodeSampler
from scone_tf.data.spec import SPLITS
from scone_tf.data.store import ClassStore
from scone_tf.system import console, files
from scone_tf.system.console import log

_WAY, _SHOT, _QUERIES = 5, 5, 3
_TILE, _GAP, _NAME_WIDTH, _HEADING_HEIGHT = 84, 4, 260, 32
_STEP = _TILE + _GAP
_QUERIES_LEFT = _NAME_WIDTH + _SHOT * _STEP + 24
_WIDTH = _QUERIES_LEFT + _QUERIES * _STEP


def draw(stores: Sequence[ClassStore], path: Path) -> None:
    panels = [_panel(store) for store in stores]
    sheet, top = Image.new("RGB", (_WIDTH, sum(panel.height for panel in panels))), 0
    for panel in panels:
        sheet.paste(panel, (0, top))
        top += panel.height
    with files.atomic_write(path) as file:
        sheet.save(file, "PNG")
    log.info("Drew an episode of each source in %s.", path)


def _sampler(store: ClassStore) -> EpisodeSampler | None:
    """For the largest episode that fits the panel, from the first split that has one."""
    spec = store.spec
    for split in SPLITS:
        sizes = sorted(size for i in spec.classes(split) if (size := spec.images_per_class[i]) > 1)
        if len(sizes) > 1:
            least = min(sizes[-_WAY:][0], _SHOT + _QUERIES)
            queries = min(_QUERIES, least // 2)
            way = min(_WAY, len(sizes))
            config = EpisodeConfig(way, least - queries, queries, min_images_per_class=least)
            return EpisodeSampler(store.name, spec, split, config, seed=0)
    return None


def _panel(store: ClassStore) -> Image.Image:
    sampler = _sampler(store)
    plan = sampler(0) if sampler else None
    way = len(plan.class_ids) if plan else 0
    panel = Image.new("RGB", (_WIDTH, _HEADING_HEIGHT + way * _STEP), "white")
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(14)

    def write(left: int, middle: int, text: str) -> None:
        text = console.printable(text)[:80]
        while pen.textlength(text, font) > _NAME_WIDTH - 16:
            text = text[:-4] + "..."
        pen.text((left, middle), text, "black", font, anchor="lm")

    write(8, _HEADING_HEIGHT // 2, f"{store.name}/{sampler.split}" if sampler else store.name)
    write(_NAME_WIDTH, _HEADING_HEIGHT // 2, "support" if plan else "too few images for an episode")
    if plan is None:
        return panel
    write(_QUERIES_LEFT, _HEADING_HEIGHT // 2, "query")
    for label, class_id in enumerate(plan.class_ids.tolist()):
        top = _HEADING_HEIGHT + label * _STEP
        write(8, top + _TILE // 2, store.spec.class_names[class_id])
        for left, positions in (
            (_NAME_WIDTH, plan.support_records[plan.support_labels == label]),
            (_QUERIES_LEFT, plan.query_records[plan.query_labels == label]),
        ):
            for column, position in enumerate(positions.tolist()):
                with Image.open(io.BytesIO(store.image(class_id, position))) as image:
                    tile = image.convert("RGB").resize((_TILE, _TILE))
                panel.paste(tile, (left + column * _STEP, top))
    return panel
