import numpy as np
import pytest
from scipy import stats

from tests.reporting.rows import call_report, noisy, row, table

TRACK = {
    "episodes": 2000, "tracked": 50, "chosen_at": 10, "steps": [0, 10, 20],
    "easiest": [3, 0.5, 0.4], "all": [4, 1.5, 1.4], "hardest": [5, 2.5, 2.2],
}  # fmt: skip


def test_normality_correlations_and_tracking(tmp_path):
    rng = np.random.default_rng(0)
    normal = rng.permutation(stats.norm.ppf(np.arange(0.001, 1, 0.002), 5))
    values = {
        ("ProtoNet", "Conv4"): normal,
        ("ANIL", "Conv4"): np.exp(normal - 5),
        ("ProtoNet", "ResNet12"): normal + rng.uniform(-2, 2, 500),
    }
    rows = [
        row(f"{learner} {backbone}", noisy(50, 0, 500), learner=learner, backbone=backbone,
            episode_difficulties=each.tolist(), training={"tracking": TRACK})
        for (learner, backbone), each in values.items()
    ]  # fmt: skip
    assert call_report(tmp_path, rows, "--difficulty").status == 0
    bell, skewed, _ = table(tmp_path, "normality")
    assert (float(bell["p"]) > 0.05, float(bell["Rejected, %"]) < 12) == (True, True)
    assert (float(skewed["p"]) < 1e-9, float(skewed["Rejected, %"]) > 90) == (True, True)
    learners, backbones = table(tmp_path, "correlations")
    assert (learners["Between"], learners["Second"], learners["ρ"]) == (
        "learners",
        "ANIL, Conv4",
        "1",
    )
    ranks = stats.rankdata([normal, values["ProtoNet", "ResNet12"]], axis=1)
    low, rho, high = (float(backbones[key]) for key in ("95% from", "ρ", "to"))
    assert rho == pytest.approx(np.corrcoef(ranks)[0, 1], abs=1e-4)
    assert rho - 0.08 < low < rho < high < rho + 0.08
    assert [(line["Step"], line["Hardest"]) for line in table(tmp_path, "tracking")[:2]] == [
        ("10", "2.5"),
        ("20", "2.2"),
    ]


def test_schemes_are_tallied_and_paired_within_their_scenario(tmp_path):
    means = {"baseline": (50, 40, 40), "uniform": (50.5, 45, 35), "hard": (44, 44.5, 30)}
    rows = [
        row(scheme, noisy(mean, 0), source, sampling=scheme)
        for scheme, each in means.items()
        for source, mean in zip(("birds", "signs", "fungi"), each, strict=True)
    ]
    rows.append(row("uniform", noisy(25, 0), seed=1, sampling="uniform"))  # The others lack it.
    rows.append(row("ANIL", noisy(70, 0), sampling="uniform", learner="ANIL"))
    assert call_report(tmp_path, rows).status == 0
    assert [list(line.values()) for line in table(tmp_path, "tally")] == [
        ["In domain", "baseline", "1", "0", "1"],
        ["In domain", "uniform", "1", "1", "1"],
        ["In domain", "hard", "1", "0", "0"],
        ["Across domains", "baseline", "2", "1", "1"],
        ["Across domains", "uniform", "2", "1", "1"],
        ["Across domains", "hard", "2", "0", "1"],
    ]
    gains = [float(line["Over episodes"]) for line in table(tmp_path, "schemes")]
    assert gains == pytest.approx([0.5, 5, -5, -6, 4.5, -10])
