import pytest

from scone_tf import FewShotClassifier
from scone_tf.encoding.encoder import Encoder
from scone_tf.labelling import groups
from tests.labelling import samples
from tests.storage.pretrained import foreign


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Tiny models by name. All but 'public' are conditioned on the shot."""
    folder = tmp_path_factory.mktemp("models")
    found = {"public": foreign.write_dinov2(folder / "public")}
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
def only_exact_copies(monkeypatch):
    """To a tiny model, the sample pictures of one colour are a burst."""
    monkeypatch.setattr(groups, "_COPY_SHARE", 0)
