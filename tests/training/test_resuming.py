"""What a run keeps when the machine or the release changes."""

import dataclasses

import pytest

from scone_tf import config
from scone_tf.config.loading import SETTINGS
from scone_tf.core.errors import InputError
from scone_tf.devices.replicas import Replicas
from scone_tf.storage.run_dir import Manifest, RunDir
from scone_tf.training import resuming
from tests.miniatures import CHECKOUT

STORED_RUNS = sorted(CHECKOUT.glob("tests/promises/stored/*/study/runs/*"))


def machine(count, *precisions):
    replicas = Replicas()
    replicas.count, replicas.precisions = count, [*precisions, "float32"]
    return replicas


@pytest.fixture(scope="module")
def recipe():
    return config.load(["gin/scone_md.gin"]).recipe


def test_the_number_of_devices_changes_no_update(recipe):
    one, eight = (resuming.choose_computation(recipe, None, machine(n)) for n in (1, 8))
    assert (one.episodes_per_update, one.pretraining_shards) == (1, 1)
    assert eight == dataclasses.replace(one, replicas=8)


def test_a_resumed_run_keeps_its_precision_or_is_refused(recipe):
    began = resuming.choose_computation(recipe, None, machine(4, "mixed_float16"))
    old = Manifest({}, recipe.steps, computation=began)
    kept = resuming.choose_computation(recipe, old, machine(1, "mixed_bfloat16", "mixed_float16"))
    assert resuming.with_computation(recipe, kept).hardware.precision == "mixed_float16"
    with pytest.raises(InputError, match="began in mixed_float16"):
        resuming.choose_computation(recipe, old, machine(1, "mixed_bfloat16"))


def test_a_run_of_format_1_goes_on_with_an_episode_for_each_replica(recipe):
    kept = resuming.choose_computation(recipe, Manifest({}, recipe.steps), machine(4))
    resumed = resuming.with_computation(recipe, kept)
    assert (resumed.finetuning.per_update, resumed.pretraining.shards) == (4, 4)


@pytest.mark.parametrize("folder", STORED_RUNS, ids=lambda path: path.parts[-4])
def test_an_upgraded_manifest_has_every_setting_of_training(folder):
    run_dir = RunDir(folder)
    old = run_dir.read_manifest()

    def continued(*bindings):
        configured = config.load([str(run_dir.config)], bindings)
        new = Manifest(dict(configured.settings), configured.recipe.steps)
        resuming.check_continues(run_dir.path, old, new)
        return new

    owners = {cls.__name__ for cls in SETTINGS} - {"Hardware"}
    added = continued().settings.keys() - old.settings.keys()
    assert not {name for name in added if name.rpartition("/")[2].partition(".")[0] in owners}
    with pytest.raises(InputError, match=r"curve_episodes: None -> 2"):
        continued("Finetuning.curve_episodes=2")
