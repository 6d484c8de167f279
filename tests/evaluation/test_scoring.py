import numpy as np
import pytest

from scone_tf.backbones.embedding import Execution
from scone_tf.core.errors import InputError
from scone_tf.data import pipeline
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.store import ClassStore
from scone_tf.devices.replicas import Replicas
from scone_tf.evaluation import scoring
from scone_tf.evaluation.task import make_tasks
from tests import oracles
from tests.miniatures import make_learner


def task_of(records, config, episodes=8, seed=0):
    return make_tasks([ClassStore(records / "glyphs")], "test", config, episodes, seed)[0]


def evaluator_of(learner, **options):
    return scoring.Evaluator(learner, pipeline.Reader(learner.preprocessing), Replicas(), **options)


def plain_accuracies(learner, task):
    reader, weights = pipeline.Reader(learner.preprocessing), oracles.weights_of(learner)
    accuracies = []
    for e in reader.episodes([task.store], [task.sampler], pipeline.counter(0, task.episodes)):
        logits = oracles.episode_logits(weights, e, "CosineHead", learner.statistics, 0.5)
        accuracies.append(100 * np.mean(np.argmax(logits, 1) == e.query_labels))
    return accuracies


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "statistics"),
    [
        (EpisodeConfig(way=3, shot=(1, 3)), "frozen"),
        (EpisodeConfig(), "frozen"),
        (EpisodeConfig(), "support"),
    ],
)
def test_accuracies_equal_the_plain_computation(glyph_records, config, statistics, monkeypatch):
    monkeypatch.setattr(scoring, "_FEATURE_BYTES", 4 * 8 * 60)  # So that groups must be split.
    learner = make_learner(statistics=statistics)
    task = task_of(glyph_records, config)
    evaluator = evaluator_of(learner, execution=Execution(chunk_size=8))
    np.testing.assert_allclose(evaluator.scores(task).accuracies, plain_accuracies(learner, task))


def test_an_image_is_embedded_once_per_test_and_anew_after_training(glyph_records, monkeypatch):
    learner, task = make_learner(), task_of(glyph_records, EpisodeConfig(way=5, shot=5), 30)
    read, examples = [], task.store.examples
    monkeypatch.setattr(task.store, "examples", lambda *ids: read.extend(ids[0]) or examples(*ids))
    evaluator = evaluator_of(learner)
    before = evaluator.scores(task).accuracies
    assert len(read) == 6 * 16
    kernel = learner.backbone.units[0].kernel
    kernel.assign(-kernel)
    after = evaluator.scores(task).accuracies
    assert (before != after).any()
    np.testing.assert_array_equal(
        after, evaluator_of(learner, reuse_features=False).scores(task).accuracies
    )

    kernel.assign(kernel * np.nan)
    learner.head.factor.assign(np.nan)
    with pytest.raises(InputError, match="not finite"):
        evaluator.finite_scores(task)


def test_the_id_tells_sets_of_episodes_apart(glyph_records):
    ids = [task_of(glyph_records, EpisodeConfig(), seed=seed).episodes_id() for seed in (0, 0, 1)]
    assert ids[0] == ids[1] != ids[2]
