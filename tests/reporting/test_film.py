import importlib.util

import numpy as np
import pytest

from scone_tf.core.origin import Origin
from scone_tf.layers.conditioning import LogShotConditioning
from scone_tf.learners.metric import MetricLearner
from scone_tf.reporting import film, inputs
from scone_tf.reporting.comparison import Comparison
from scone_tf.storage import model_store
from tests.miniatures import attached, make_learner, with_origin
from tests.oracles import algorithm_1
from tests.reporting.rows import call_report, noisy, row


@pytest.fixture
def results(tmp_path):
    """Of a model whose rows fall into two far groups: shots up to 20, and beyond."""
    learner = make_learner(max_shot=40)
    table = learner.backbone.film_tables()[3]
    table.assign(table.numpy() + 5 * (np.arange(40) >= 20)[:, None])
    (tmp_path / "finetune").mkdir()
    model = with_origin(learner, Origin("run"))
    model_store.save(tmp_path / "finetune/model.safetensors", model)
    return [row("SCONE", noisy(50, 0), max_shot=40)]


def test_without_umap_the_rest_is_drawn_and_the_remedy_given(results, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n, *a: n != "umap" and find_spec(n, *a))
    finished = call_report(tmp_path, results)
    assert (finished.status, "pip install umap-learn" in finished.err) == (0, True)
    (plot,) = film.plots(Comparison(inputs.read([tmp_path]).results, None, True))
    heights = [bar.get_height() for bar in plot.figure.axes[0].patches]
    assert "shots 1, 4, 8, 35" in plot.figure.axes[0].get_title()
    np.testing.assert_allclose(heights, algorithm_1([1, 4, 8, 35], 40, 0.5), atol=1e-12)


@pytest.mark.slow
def test_umap_keeps_like_rows_together(results, tmp_path):
    pytest.importorskip("umap")
    assert call_report(tmp_path, results).status == 0
    _, plot = film.plots(Comparison(inputs.read([tmp_path]).results, None, True))
    low, high = np.split(np.array(plot.figure.axes[0].collections[0].get_offsets()), 2)
    assert np.linalg.norm(low.mean(0) - high.mean(0)) > 4 * max(low.std(0).max(), high.std(0).max())


def test_log_shot_rows_are_reported_as_each_shot_mixes_them(tmp_path):
    learner = attached(MetricLearner(conditioning=LogShotConditioning(9)))
    model_store.save(tmp_path / "model", with_origin(learner, Origin("run")))
    rows, _ = film.film_rows(tmp_path / "model")
    mixed = learner.backbone.films()[0].mix(learner.conditioning(np.array([4])))
    assert len(rows) == 9
    np.testing.assert_allclose(rows[3, :16], np.hstack([mixed.beta, mixed.gamma]), atol=1e-6)
