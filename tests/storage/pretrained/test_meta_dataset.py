import numpy as np
import pytest

from scone_tf.core.errors import InputError
from scone_tf.storage import model_store
from tests.miniatures import distance
from tests.storage.pretrained import foreign

CONV4 = "four_layer_convnet"


@pytest.mark.parametrize(
    ("network", "averages"), [("resnet18", False), (CONV4, False), (CONV4, True)]
)
def test_a_checkpoint_gives_upstreams_prototypes(tmp_path, network, averages):
    weights = foreign.meta_dataset_weights(network, averages)
    prefix = foreign.write_checkpoint(tmp_path / "model_500.ckpt", weights)
    (tmp_path / "operative_config.gin").write_text("# Parameters\nDataConfig.image_height = 42\n")
    model = model_store.load(str(prefix))
    assert model.preprocessing.image_size == 42
    assert model.preprocessing.resize == "meta_dataset"
    assert (model.origin.step, model.origin.running_statistics) == (500, averages)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 42, 42, 3), np.uint8)
    expected = foreign.meta_dataset_features(weights, network, 2 * (pixels / 255 - 0.5))
    assert distance([model.adapt(pixels, np.arange(4)).head], [expected]) < 1e-4


def test_any_of_its_files_or_its_folder_names_a_checkpoint(tmp_path, caplog):
    for step in (9000, 10000):
        foreign.write_checkpoint(
            tmp_path / f"model_{step}.ckpt", foreign.meta_dataset_weights(CONV4)
        )
    assert model_store.load(str(tmp_path)).origin.step == 10000
    for path in tmp_path.glob("model_9000.*"):
        assert model_store.load(str(path)).origin.step == 9000
    assert "Assuming images of 84 px" in caplog.text


def test_other_networks_and_damage_are_refused(tmp_path):
    other = foreign.write_checkpoint(
        tmp_path / "a.ckpt", foreign.meta_dataset_weights("wide_resnet")
    )
    with pytest.raises(InputError, match="wide_resnet"):
        model_store.load(str(other))
    prefix = foreign.write_checkpoint(tmp_path / "b.ckpt", foreign.meta_dataset_weights("resnet18"))
    (tmp_path / "operative_config.gin").write_text("resnet.max_stride = 16\n")
    with pytest.raises(InputError, match="max_stride = 16"):
        model_store.load(str(prefix))
    for damaged in ("b.ckpt.data-00000-of-00001", "b.ckpt.index"):
        (tmp_path / damaged).write_bytes(b"cut short")
        with pytest.raises(InputError, match="Cannot read the checkpoint"):
            model_store.load(str(prefix))
