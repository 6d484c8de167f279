import collections
import dataclasses
import json
import math

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import scipy.stats

from scone_tf.core.errors import InputError
from scone_tf.data import EpisodeConfig
from scone_tf.data.sampling import BatchSampler, EpisodeSampler, draw_source
from scone_tf.data.spec import SPLITS, read_spec
from tests.data.helpers import plain_spec, tree

SOURCES = (
    "ilsvrc_2012", "omniglot", "aircraft", "cu_birds", "dtd", "quickdraw", "fungi", "vgg_flower",
    "traffic_sign", "mscoco",
)  # fmt: skip


def sampler(spec, split="train", seed=0, **config):
    return EpisodeSampler("toy", spec, split, EpisodeConfig(**config), seed)


def plans(spec, count, **options):
    return list(map(sampler(spec, **options), range(count)))


def identities(plan):
    return list(zip(plan.image_classes.tolist(), plan.image_records.tolist(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_statistics_agree_with_upstreams_sampler(real_data, source):
    reference = json.loads((real_data("meta_dataset") / "sampler_statistics.json").read_text())
    spec = read_spec(real_data("meta_dataset") / f"{source}_dataset_spec.json")
    assert set(reference["sources"][source]) == {split for split in SPLITS if spec.classes(split)}
    for split, expected in reference["sources"][source].items():
        drawn = plans(spec, 600, split=split)
        found = {
            "way": [len(plan.class_ids) for plan in drawn],
            "support_size": [len(plan.support_labels) for plan in drawn],
            "queries_per_class": [len(plan.query_labels) / len(plan.class_ids) for plan in drawn],
            "largest_shot": [plan.shots.max() for plan in drawn],
            "smallest_shot": [plan.shots.min() for plan in drawn],
        }
        assert found.keys() == expected.keys()
        # Four standard errors of the difference, since there are 270 comparisons.
        errors = 4 * math.sqrt(1 / len(drawn) + 1 / reference["episodes_per_entry"])
        for name, values in found.items():
            mean, std = expected[name]["mean"], expected[name]["std"]
            squares = (np.array(values) - np.mean(values)) ** 2
            assert abs(np.mean(values) - mean) <= errors * std + 1e-3, (split, name)
            assert abs(squares.mean() - std**2) <= errors * squares.std() + 1e-3, (split, name)


@pytest.mark.parametrize(("split", "nodes"), [("train", 113), ("valid", 18), ("test", 15)])
def test_imagenet_has_upstreams_eligible_nodes(real_data, split, nodes):
    spec = read_spec(real_data("meta_dataset") / "ilsvrc_2012_dataset_spec.json")
    assert f"one of {nodes} nodes" in sampler(spec, split).summary()


@pytest.mark.parametrize(
    ("sizes", "beta", "weights", "shots"),
    [
        ((100, 40, 20, 600, 30), 0.5, (1, 1, 1, 1, 1), [16, 7, 4, 95, 5]),
        ((20, 20, 20, 20, 20), 0.99, (2, 1, 1, 1, 0.5), [10, 9, 9, 9, 5]),
    ],
)
def test_shots_worked_out_by_hand(sizes, beta, weights, shots):
    found = EpisodeConfig().imbalanced_shots(np.array(sizes), 10, beta, np.log(weights))
    assert found.tolist() == shots


@hypothesis.given(st.lists(st.integers(2, 700), min_size=5, max_size=70), st.integers(0, 10**12))
def test_every_episode_is_well_formed(sizes, number):
    draw = sampler(plain_spec([9, *sizes], (1, len(sizes), 0)), "valid")
    plan = draw(number)
    way, support, query = draw.largest_episode()
    chosen = [sizes[class_id - 1] for class_id in plan.class_ids]
    assert 0 not in plan.class_ids and 5 <= len(set(plan.class_ids)) == len(chosen) <= way <= 50
    assert set(np.bincount(plan.query_labels)) == {min(10, min(chosen) // 2)}
    assert len(plan.shots) == len(chosen) and plan.shots.min() >= 1
    assert plan.shots.sum() <= support <= 500 and len(plan.query_labels) <= query
    assert all(0 <= record < sizes[class_id - 1] for class_id, record in identities(plan))


def test_no_image_is_drawn_twice_even_from_tiny_classes():
    for plan in plans(plain_spec([2, 3, 4, 2, 5, 3]), 1000):
        assert len(set(identities(plan))) == len(identities(plan))


def test_positions_are_uniform_whatever_the_files_order():
    """In runs of 30 frames of one sign, a query shares its support's run only by chance."""
    drawn = plans(plain_spec([210] * 5), 1000, way=5, shot=1, queries=1)
    support = np.concatenate([plan.support_records for plan in drawn])
    query = np.concatenate([plan.query_records for plan in drawn])
    for positions in (support, query):
        assert scipy.stats.chisquare(np.bincount(positions, minlength=210)).pvalue > 1e-3
    same_run = int(np.sum(support // 30 == query // 30))
    assert scipy.stats.binomtest(same_run, len(query), 29 / 209).pvalue > 1e-3


def test_a_range_gives_one_shot_for_the_whole_episode():
    drawn = plans(plain_spec([12] * 8), 400, way=3, shot=(2, 5))
    assert all(len(set(plan.shots)) == 1 and len(plan.query_labels) == 3 * 7 for plan in drawn)
    counts = collections.Counter(plan.shots[0] for plan in drawn)
    assert sorted(counts) == [2, 3, 4, 5]
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_an_episode_depends_on_seed_source_split_and_number_alone():
    spec, config = plain_spec([40] * 20, (10, 10, 0)), EpisodeConfig(5, 2, 2)

    def records(seed=0, source="a", split="train", number=7):
        return EpisodeSampler(source, spec, split, config, seed)(number).image_records.tolist()

    used = EpisodeSampler("a", spec, "train", config, 0)
    assert [used(number) for number in (9, 3, 7)][-1].image_records.tolist() == records()
    for change in ({"seed": 1}, {"source": "b"}, {"split": "valid"}, {"number": 8}):
        assert records(**change) != records()


def test_episodes_stay_the_same_between_releases():
    """Recorded from release 0.1. A change, also one in NumPy, would alter everyone's test set."""
    plan = sampler(plain_spec([7, 9, 30, 12, 8, 21]))(3)
    assert plan.class_ids.tolist() == [4, 3, 2, 0, 5]
    assert plan.shots.tolist() == [3, 2, 6, 2, 7]
    assert plan.query_records[:6].tolist() == [7, 6, 4, 10, 9, 7]


ALPHABETS = dataclasses.replace(plain_spec([20] * 26), superclasses=(("A", 6), ("B", 20)))


def test_episodes_stay_within_an_alphabet_and_alphabets_are_equally_likely():
    groups = [set(plan.class_ids < 6) for plan in plans(ALPHABETS, 400)]
    assert all(len(group) == 1 for group in groups)
    assert scipy.stats.binomtest(groups.count({True}), 400, 0.5).pvalue > 1e-3
    assert "within one of 2 superclasses" in sampler(ALPHABETS).summary()


def test_a_fixed_way_ignores_the_hierarchy_and_says_so():
    assert any(len(set(plan.class_ids < 6)) == 2 for plan in plans(ALPHABETS, 20, way=5))
    assert "ignoring the class hierarchy" in sampler(ALPHABETS, way=5).summary()


def test_the_hierarchy_can_be_ignored_part_of_the_time():
    drawn = plans(ALPHABETS, 400, ignore_hierarchy_probability=0.25)
    assert 70 < sum(len(set(plan.class_ids < 6)) == 2 for plan in drawn) < 125


def test_a_node_of_a_hierarchy_gives_all_its_leaves():
    spec = tree({"a": range(6), "b": range(4, 9), "too small": range(9, 12)}, 12)
    found = {tuple(plan.class_ids) for plan in plans(spec, 100)}
    assert found == {tuple(range(6)), tuple(range(4, 9)), tuple(range(12))}


def test_a_wide_node_gives_fifty_leaves_and_a_wider_one_none():
    for plan in plans(tree({"widest allowed": range(392), "rest": range(392, 394)}, 394), 30):
        assert len(plan.class_ids) == 50 and plan.class_ids.max() < 392


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (
            plain_spec([0, 1, 5, *[20] * 5]),
            {"way": 5, "shot": 5, "queries": 15},
            "need 20 images.*'c0' has 0, 'c1' has 1, 'c2' has 5.*min_images_per_class=20",
        ),
        (plain_spec([20] * 3), {"way": 5}, "5-way episodes need at least 5 classes.*has 3"),
        (plain_spec([20] * 3), {}, "variable way need at least 5.*has 3.*`min_way`"),
        (plain_spec([20] * 5), {"shot": (1, 20)}, "need 21 images"),
        (plain_spec([20] * 5), {"split": "test"}, "no test split, only train"),
        (plain_spec([20] * 5), {"split": "val"}, "'train', 'valid', 'test'"),
        (ALPHABETS, {"min_way": 7}, "Superclass 'A'.*has 6"),
        (tree({"a": range(3), "b": range(3, 400)}, 400), {}, "No node"),
        (ALPHABETS, {"way": 1}, "`way` is 1"),
        (ALPHABETS, {"shot": (5, 2)}, "highest shot"),
        (ALPHABETS, {"max_support": 20}, "do not fit"),
    ],
)
def test_impossible_episodes_are_refused_before_the_first(spec, options, message):
    with pytest.raises(InputError, match=message):
        sampler(spec, **options)


def test_small_classes_can_be_left_out():
    drawn = plans(plain_spec([0, 1, 5, *[20] * 5]), 20, shot=5, queries=15, min_images_per_class=20)
    assert all(sorted(plan.class_ids) == [3, 4, 5, 6, 7] for plan in drawn)


def test_batches_are_uniform_over_the_splits_images():
    draw = BatchSampler("toy", plain_spec([9, 3, 0, 20, 7], (1, 3, 1)), "valid", 8, 0)
    batches = [list(zip(*draw(number), strict=True)) for number in range(300)]
    assert all(len(set(batch)) == 8 for batch in batches)
    counts = collections.Counter(pair for batch in batches for pair in batch)
    assert set(counts) == {(1, i) for i in range(3)} | {(3, i) for i in range(20)}
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_sources_are_drawn_by_their_weights():
    counts = np.bincount([draw_source(0, "train", number, [2, 1, 1]) for number in range(800)])
    assert scipy.stats.chisquare(counts, [400, 200, 200]).pvalue > 1e-3


@pytest.mark.parametrize("power", [1, 0.5])
def test_shots_of_a_range_follow_their_power(power):
    config, rng = EpisodeConfig(5, (2, 9), shot_power=power), np.random.default_rng(0)
    shots = [config.draw_counts(np.full(5, 30), rng)[0][0] for _ in range(4000)]
    expected = np.array([1 / shot**power for shot in range(2, 10)])
    found = np.bincount(shots, minlength=10)[2:] / len(shots)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=0.02)
