import numpy as np
import pytest

from scone_tf import FewShotClassifier
from scone_tf.encoding import presets
from scone_tf.encoding.encoder import Encoder
from scone_tf.labelling import groups
from scone_tf.storage.pretrained import siglip
from tests.labelling import samples
from tests.storage.pretrained import foreign


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Tiny models by name. All but 'public' and 'siglip' are conditioned on the shot."""
    folder = tmp_path_factory.mktemp("models")
    found = {"public": foreign.write_dinov2(folder / "public")}
    found["siglip"] = foreign.write_siglip(folder / "siglip")
    return found | {name: samples.write_model(folder, name) for name in samples.LEARNERS}


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A folder with `support` and `query`. Do not write there."""
    return samples.write_folders(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def public(models, folders):
    """A fitted classifier. Do not change it."""
    return FewShotClassifier(models["public"]).fit(folders / "support")


@pytest.fixture
def embedded(monkeypatch):
    """Lists the size of each batch that goes through a model."""
    sizes, original = [], Encoder.embed

    def counting(self, pixels):
        sizes.append(len(pixels))
        return original(self, pixels)

    monkeypatch.setattr(Encoder, "embed", counting)
    return sizes


@pytest.fixture
def accurate(models, monkeypatch):
    """Makes the preset tiny, with a text tower that knows colours. Lists what that has read."""
    preset = presets.Preset(str(models["public"]), second=str(models["siglip"]))
    monkeypatch.setitem(presets.PRESETS, "accurate", preset)
    tower, read = foreign.Siglip(models["siglip"], "vision"), []
    colours = samples.COLOURS | {
        "blue": samples.COLOURS["blue sky"],
        "green": samples.COLOURS["grün"],
    }

    def vector(text):
        colour = next((rgb for name, rgb in colours.items() if name in text), (128, 128, 128))
        found = tower.image(np.full((24, 24, 3), colour) + 15)
        return found / np.linalg.norm(found)

    def reading(self, texts):
        read.extend(texts)
        return np.float32(list(map(vector, texts)))

    monkeypatch.setattr(siglip.TextModel, "__call__", reading)
    return read


@pytest.fixture
def only_exact_copies(monkeypatch):
    """To a tiny model, the sample pictures of one colour are a burst."""
    monkeypatch.setattr(groups, "_COPY_SHARE", 0)
