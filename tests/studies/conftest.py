import pytest

from scone_tf import cli, train
from scone_tf.data.glyphs import write_glyphs
from scone_tf.studies import running

SOURCES = {
    **dict.fromkeys(
        [
            "ilsvrc_2012",
            "omniglot",
            "aircraft",
            "cu_birds",
            "dtd",
            "quickdraw",
            "fungi",
            "vgg_flower",
        ],
        (5, 5, 5),
    ),
    **dict.fromkeys(["cifar100_small", "mini_imagenet"], (5, 5, 5)),
    **dict.fromkeys(["traffic_sign", "caltech101"], (0, 0, 5)),
    "mscoco": (0, 5, 5),
}


@pytest.fixture(scope="session")
def miniature_records(tmp_path_factory):
    """Generated images, under the name and with the splits of every source that a study uses."""
    root = tmp_path_factory.mktemp("miniatures")
    for name, splits in SOURCES.items():
        write_glyphs(root / name, splits, 42)
    return root


@pytest.fixture
def started(monkeypatch):
    """Runs a study's runs in this process, and lists the names of their folders."""
    names = []

    def in_this_process(flags):
        names.append(flags[-1].rpartition("/")[2])
        return cli.run(train.main, train.define_flags, "", flags)

    monkeypatch.setattr(running, "train_in_new_process", in_this_process)
    return names
