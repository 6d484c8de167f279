"""Pictures of a model's easiest and hardest episode, drawn again from the records."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from scone_tf.data.sampling import EpisodePlan, EpisodeSampler
from scone_tf.data.store import ClassStore
from scone_tf.evaluation.task import Task
from scone_tf.reporting import plotting
from scone_tf.reporting.inputs import Result
from scone_tf.reporting.items import Plot
from scone_tf.system import console
from scone_tf.system.console import log

_CLASSES, _SUPPORT, _QUERIES = 10, 3, 6
_TILE, _STEP = 64, 68


def _sheet(store: ClassStore, plan: EpisodePlan) -> Image.Image:
    """A row per class: support images, a gap, then queries."""
    class_ids, support = plan.class_ids[:_CLASSES].tolist(), min(plan.shots.max(), _SUPPORT)
    first_query = (support + 0.4) * _STEP
    size = int(first_query + _QUERIES * _STEP), len(class_ids) * _STEP
    sheet = Image.new("RGB", size, "white")
    for label, class_id in enumerate(class_ids):
        for left, records in (
            (0, plan.support_records[plan.support_labels == label][:support]),
            (int(first_query), plan.query_records[plan.query_labels == label][:_QUERIES]),
        ):
            for column, record in enumerate(records.tolist()):
                with Image.open(io.BytesIO(store.image(class_id, record))) as image:
                    tile = image.convert("RGB").resize((_TILE, _TILE))
                sheet.paste(tile, (left + column * _STEP, label * _STEP))
    return sheet


def extremes(result: Result, store: ClassStore) -> Iterator[Plot]:
    test, difficulties = result.test, np.asarray(result.difficulties)
    seed = result.row.get("seed", 0)
    sampler = EpisodeSampler(store.name, store.spec, test.split, test.episode_config(), seed)
    task = Task(store, sampler, len(difficulties))
    if task.episodes_id() != result.row.get("episodes_id"):
        log.warning("These records of %s give other episodes, so none is drawn.", store.name)
        return
    figure, axes = plotting.panels(2, size=(4.4, 3.1))
    chosen = {"Easiest": difficulties.argmin(), "Hardest": difficulties.argmax()}
    for ax, (kind, number) in zip(axes, chosen.items(), strict=True):
        plan = task.plans[number]
        names = [store.spec.class_names[class_id] for class_id in plan.class_ids[:_CLASSES]]
        ax.imshow(_sheet(store, plan))
        ax.set_title(
            f"{kind}: {difficulties[number]:.2f} nats, {result.accuracies[number]:.0f}% right"
        )
        labels = [plotting.short(console.printable(name), 22) for name in names]
        ax.set_yticks(np.arange(len(names)) * _STEP + _TILE / 2, labels)
        ax.tick_params(length=0, labelbottom=False)
        ax.set_frame_on(False)
    note = (
        f"For {result.method}. Support images are on the left, and the first queries on the right."
    )
    yield Plot("episodes", "An easy and a hard episode", note, figure)
