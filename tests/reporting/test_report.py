import html.parser
import json
import subprocess
import sys

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from PIL import Image
from scipy import stats

from scone_tf import report
from scone_tf.core.errors import InputError
from scone_tf.evaluation.results import write_results
from scone_tf.reporting import inputs, published
from tests.miniatures import assert_refused, call
from tests.reporting.rows import call_report, noisy, row, table


def test_accuracies_ranks_and_ties(tmp_path):
    means = {"A": (50, 60), "B": (50.5, 66), "C": (44, 63)}
    rows = [
        row(method, noisy(mean, seed), source)
        for seed, (method, pair) in enumerate(means.items())
        for source, mean in zip(("birds", "signs"), pair, strict=True)
    ]
    finished = call_report(tmp_path, rows)
    assert finished.status == 0, finished.err
    birds, signs, average, rank = table(tmp_path, "ranks")
    assert [[line[f"{m} rank"] for m in means] for line in (birds, signs)] == [
        ["1.5", "1.5", "3"],
        ["3", "1", "2"],
    ]
    assert [rank[method] for method in means] == ["2.25", "1.25", "2.5"]
    assert float(average["B"]) == pytest.approx(noisy(58.25, 1).mean(), abs=1e-3)
    half = 1.96 * stats.sem(noisy(50, 0), ddof=0)
    cell = f"{noisy(50, 0).mean():.2f} ± {half:.2f}"
    assert cell in finished.out
    markdown = (tmp_path / "out/report.md").read_text()
    assert f"| birds | **{cell}** | **" in markdown
    assert "| signs | 60." in markdown
    latex = (tmp_path / "out/tables/accuracy.tex").read_text()
    assert r"\textbf{" + cell.replace(" ± ", r"}\,$\pm$\,") in latex


def test_paired_differences_and_the_spread_over_seeds(tmp_path):
    ours = [noisy(51 + seed, seed) for seed in range(3)]
    theirs = [noisy(50 + 0.7 * seed, 10 + seed) for seed in range(3)]
    rows = [row("A", each, seed=seed) for seed, each in enumerate(ours)]
    rows += [row("B", theirs[seed], seed=seed) for seed in (2, 0, 1)]
    rows += [row("C", ours[1] + 1, seed=1)]
    assert call_report(tmp_path, rows, "--reference=B").status == 0
    a, c = table(tmp_path, "differences")
    by_episode = np.mean(ours, 0) - np.mean(theirs, 0)
    by_seed = stats.ttest_rel(np.mean(ours, 1), np.mean(theirs, 1)).confidence_interval()
    found = [float(a[key]) for key in ("Over episodes", "Over episodes ci95", "Over seeds ci95")]
    expected = [by_episode.mean(), 1.96 * stats.sem(by_episode, ddof=0), np.ptp(by_seed) / 2]
    assert found == pytest.approx(expected, rel=1e-4)
    assert float(c["Over episodes"]) == pytest.approx(np.mean(ours[1] + 1 - theirs[1]), rel=1e-4)
    assert (a["Seeds"], c["Seeds"], c["Over seeds"]) == ("3", "1", "")
    spread = float(table(tmp_path, "seeds")[0]["Standard deviation"])
    assert spread == pytest.approx(stats.tstd(np.mean(ours, 1)), rel=1e-4)


@pytest.mark.parametrize(("shot", "shots", "tests"), [(1, None, 1), (None, [1, 5], 2)])
def test_shot_power_tells_tests_apart_only_on_a_range(tmp_path, shot, shots, tests):
    rows = [
        row(method, noisy(50, 0), shot=shot, shot_range=shots, episode_config=config)
        for method, config in (("A", {}), ("B", {"shot_power": 1}))
    ]
    write_results(tmp_path / "results.json", rows)
    assert len({result.test for result in inputs.read([tmp_path]).results}) == tests


@pytest.mark.parametrize("other", ["elsewhere", None])
def test_different_or_unknown_episodes_are_never_paired(tmp_path, other):
    rows = [row("A", noisy(50, 0)), row("B", noisy(50, 1), episodes_id=other)]
    assert_refused(call_report(tmp_path, rows), "different episodes of birds", "--nopaired")
    assert not (tmp_path / "out").exists()
    assert call_report(tmp_path, rows, "--nopaired").status == 0
    tables = {path.stem for path in (tmp_path / "out/tables").iterdir()}
    assert tables == {"accuracy", "ranks", "models"}


def test_shots_by_training_shot_by_range_and_as_histograms(tmp_path):
    shots = np.repeat([1.5, 5, 14.9, 40], 50)
    rows = []
    for k in (1, 40):
        trained = {"training": {"shots": [k, k]}}
        rows += [row(f"{k}-shot", noisy(s + 30, k), shot=s, **trained) for s in (40, 1, 5)]
        varied = {"episode_shots": shots.tolist(), "shot_counts": [[1, 30], [9, 4]]}
        rows.append(row(f"{k}-shot", noisy(50, k), shot=None, **varied))
    assert call_report(tmp_path, rows).status == 0
    last = table(tmp_path, "by_shot_1")[1]
    assert [key for key in last if key.endswith("-shot")] == ["1-shot", "5-shot", "40-shot"]
    assert last["Training shots"] == "40"
    assert float(last["5-shot"]) == pytest.approx(noisy(35, 40).mean(), abs=1e-3)
    middle = table(tmp_path, "by_shot_range")[1]
    assert middle["Mean shot"] == "5 to 15 (100 episodes)"
    assert float(middle["1-shot"]) == pytest.approx(noisy(50, 1)[50:150].mean(), abs=1e-3)
    for name in ("by_shot_1", "by_shot_1_paired", "by_shot_range", "shot_histograms"):
        with Image.open(tmp_path / f"out/figures/{name}.png") as picture:
            assert len(picture.getcolors(2**24)) > 50
        assert (tmp_path / f"out/figures/{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("name", "averages", "ranks"),
    [
        ("table1", [57.80, 58.12, 58.92, 59.21, 58.79, 59.38], [4.9, 4.1, 3.25, 3.05, 3, 2.7]),
        ("table2", [68.03, 70.63, 71.68], [2.55, 2.05, 1.4]),  # The paper prints 2 and 1.45.
        ("table3", [68.03, 71.68, 70.56, 68.53, 71.04], [3.45, 2.4, 2.85, 3.75, 2.55]),
    ],
)
def test_published_tables_give_the_papers_averages(name, averages, ranks):
    found = published.table(name)
    assert all(method.endswith("(published)") for method in found.header[1:])
    assert [cell.value for cell in found.rows[-2][1:]] == pytest.approx(averages, abs=0.051)
    assert [cell.value for cell in found.rows[-1][1:]] == pytest.approx(ranks)


@pytest.mark.parametrize(
    ("board", "averages"),
    [
        ("leaderboard_imagenet", {"TSA, ResNet-18": 70.7, "DIPA": 80.5}),
        ("leaderboard_all", {"URL": 75.7, "TSA": 78.1, "DIPA": 81.7}),
    ],
)
def test_the_leaderboard_takes_only_its_own_episodes_and_names_departures(
    tmp_path, board, averages
):
    fixed = [row("Ours", noisy(60, 0), "omniglot")]
    assert_refused(call_report(tmp_path, fixed, f"--published={board}"), "Meta-Dataset's episodes")
    rows = [*fixed, row("Ours", noisy(50, 0), "dtd", shot=None, unofficial="It is partial.")]
    assert call_report(tmp_path, rows, f"--published={board}").status == 0
    ours, *theirs = table(tmp_path, "leaderboard")
    assert float(ours["dtd"]) == pytest.approx(noisy(50, 0).mean(), abs=1e-3)
    assert ours["omniglot"] == ours["Average"] == ""
    found = {line["Method"]: float(line["Average"]) for line in theirs}
    assert {m: round(found[f"{m} (published)"], 1) for m in averages} == averages
    tex = (tmp_path / "out/tables/leaderboard.tex").read_text()
    assert "trained on birds; tested on 200 episodes" in tex and r"dtd\dag{}" in tex


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_names_stay_text_and_the_page_stands_alone(tmp_path):
    name = r"=1+1 <script>x</script> | *a* $\b{ & 猫_%"
    rows = [row(m, noisy(50, len(m)), "<i>@x", shot) for m in (name, "B") for shot in (1, 5)]
    assert call_report(tmp_path, rows).status == 0
    page = Page((tmp_path / "out/report.html").read_text())
    assert name in page.text
    assert "img" in page.tags
    assert not page.tags & {"script", "i", "link"}
    assert all(address.startswith(("data:image/png", "#")) for address in page.addresses)
    assert table(tmp_path, "by_shot_1")[0]["Method"] == f"'{name}"
    markdown, latex = (
        (tmp_path / "out" / f).read_text() for f in ("report.md", "tables/ranks.tex")
    )
    assert r"\<script\>x\</script\> \| \*a\* \$\\b{ \&" in markdown
    assert r"\$\textbackslash{}b\{ \& 猫\_\%" in latex


def test_repeats_count_once_and_namesakes_stay_apart(tmp_path):
    for name, mean in (("a", 50), ("again", 50), ("b", 55)):
        write_results(tmp_path / f"{name}.json", [row("A", noisy(mean, 0))])
    methods = [result.method for result in inputs.read([tmp_path]).results]
    assert methods == [f"A [{tmp_path / name}.json]" for name in "ab"]


def test_mistakes_are_explained(tmp_path):
    assert_refused(call(report), "Name the runs")
    assert_refused(call(report, tmp_path / "none"), "does not exist")
    assert_refused(call(report, tmp_path), "holds no results")
    assert_refused(call_report(tmp_path, []), "hold no results")
    assert_refused(call_report(tmp_path, [row("SCONE", [1])], "--reference=SCOME"), "'SCONE'?")
    assert_refused(call_report(tmp_path, [row("A", [101])]), "results.json", "episode_accuracies")
    (tmp_path / "results.json").write_text('{"format": 2}')
    assert_refused(call(report, tmp_path), "Upgrade")


JSON = strategies.recursive(
    strategies.none() | strategies.integers() | strategies.floats() | strategies.text(max_size=3),
    lambda inner: (
        strategies.lists(inner, max_size=2)
        | strategies.dictionaries(strategies.sampled_from(["shots", "tracking", "way"]), inner)
    ),
    max_leaves=4,
)
KEYS = [*row("A", [1]), "shot_range", "episode_config", "episode_difficulties", "shot_counts"]


@pytest.mark.slow
@hypothesis.settings(max_examples=150)
@hypothesis.given(strategies.sampled_from(KEYS), JSON)
def test_any_damaged_field_is_read_or_refused(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps({"format": 1, "results": [row("A", [1, 2]) | {key: value}]}))
    try:
        (result,) = inputs.read([path]).results
    except InputError as error:
        assert "damaged.json" in str(error)
    else:
        assert result.accuracies.shape == (2,)


@pytest.mark.slow
def test_a_run_is_reported_without_tensorflow(tiny_run, tmp_path):
    script = (
        "import runpy, sys; sys.modules['tensorflow'] = None; "
        "runpy.run_module('scone_tf.report', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, tiny_run[0], f"--output={tmp_path}"]
    out = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "tiny (pre-trained)" in out
    assert (tmp_path / "figures/smoothed_shots.png").exists()


def test_every_table_keeps_the_caveats_in_every_format(tmp_path):
    public = {"unknown_data": True, "public_data": "ImageNet-1k"}
    rows = [
        row("Public", noisy(50, 0), "dtd", unofficial="It is partial.", **public),
        row("Own", noisy(50, 1), "dtd", unofficial="It is partial."),
        row("Public", noisy(50, 0), "pets", **public),
        row("Own", noisy(50, 1), "pets", classes=8, seen_classes=3),
    ]
    finished = call_report(tmp_path, rows, "--published=table2")
    facts = ["published results: dtd.", "ImageNet-1k", "3 of the 8 tested classes of pets: Own."]
    tables = [path for path in tmp_path.glob("out/tables/*") if path.stem != "published"]
    pages = [(tmp_path / "out" / name).read_text() for name in ("report.md", "report.html")]
    assert len(tables) == 8
    for text in (" ".join(finished.out.split()), *pages, *(path.read_text() for path in tables)):
        assert all(fact in text for fact in facts)
    for text in (finished.out, *pages):
        assert all(label in text for label in ("dtd†", "Public‡", "Own§", "pets§"))
    assert r"dtd\dag{} &" in (tmp_path / "out/tables/differences.tex").read_text()
    assert "dag" not in (tmp_path / "out/tables/published.tex").read_text()
    assert list(table(tmp_path, "accuracy")[0])[:2] == ["Test", "Public"]


def test_results_without_caveats_have_no_marks(tmp_path):
    trained = {"precision": "mixed_float16", "replicas": 8}
    rows = [row("A", noisy(50, 0), precision="float32", replicas=1, training=trained)]
    finished = call_report(tmp_path, rows)
    assert not set("†‡§") & set(finished.out + (tmp_path / "out/report.md").read_text())
    (model,) = table(tmp_path, "models")
    assert "Caveats" not in model
    assert model["Trained in"] == "mixed_float16, 8 replicas"
    assert model["Tested in"] == "float32, 1 replica"


def test_results_on_other_pixels_are_not_paired_but_older_ones_are(tmp_path):
    rows = [row("Old", noisy(50, 0)), row("A", noisy(50, 1), records_id="plain")]
    assert call_report(tmp_path, rows).status == 0
    rows.append(row("B", noisy(50, 2), records_id="inverted"))
    assert_refused(call_report(tmp_path, rows), "different episodes", "the same records")
