"""The study that makes its own records: from a server that the test starts, or from folders."""

import dataclasses
import functools
import hashlib
import http.server
import importlib
import json
import threading
import zipfile

import numpy as np
import pytest

from scone_tf import __main__ as scone
from scone_tf import study
from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.data.spec import DatasetSpec
from scone_tf.storage import model_store
from scone_tf.studies import preparing
from tests.data_prep.helpers import class_folders, jpeg, tar
from tests.miniatures import SHORT, assert_refused, call, make_learner, with_origin

LAPTOP = "gin/studies/laptop.toml"


def write_archives(folder):
    """Miniatures of Omniglot and CIFAR-100, with 5 classes of 20 images in each split."""
    alphabets = {"images_background": ["Latin", "Tagalog"], "images_evaluation": ["Angelic"]}
    for part, names in alphabets.items():
        with zipfile.ZipFile(folder / f"{part}.zip", "w") as archive:
            for alphabet, character, number in np.ndindex(len(names), 5, 20):
                name = f"{part}/{names[alphabet]}/character{character}/{number}.png"
                archive.writestr(name, jpeg(number))
    rows = np.random.default_rng(0).integers(0, 256, (300, 2 + 3072), np.uint8)
    rows[:, 1] = np.arange(300) % 15
    names = "\n".join(f"thing{number}" for number in range(15)).encode()
    members = {"train.bin": rows.tobytes(), "fine_label_names.txt": names}
    archive = tar({f"cifar-100-binary/{name}": data for name, data in members.items()})
    (folder / "cifar-100-binary.tar.gz").write_bytes(archive)


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Points the sources' downloads to a local server, and lists the paths that it is asked for."""
    served, asked = tmp_path / "served", []
    served.mkdir()
    write_archives(served)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("scone_tf.system.runtime.cores", lambda: 1)
    sources = importlib.import_module(".sources", scone.command_module("data_prep").__package__)
    handler = functools.partial(Handler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for name in ("omniglot", "cifar100_small"):
            module = sources.load(name)
            local = [
                dataclasses.replace(
                    real,
                    url=f"http://127.0.0.1:{server.server_port}/{real.name}",
                    sha256=hashlib.sha256((served / real.name).read_bytes()).hexdigest(),
                )
                for real in module.downloads(name)
            ]
            monkeypatch.setattr(module, "downloads", lambda _, local=local: local)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked
        server.shutdown()


def test_nothing_is_fetched_without_consent(requests, tmp_path):
    finished = call(study, LAPTOP, f"--output={tmp_path}/out")
    assert_refused(finished, "omniglot and cifar100_small", "--download", "--images")
    assert not requests and not (tmp_path / "out").exists()
    assert_refused(call(study, "gin/studies/table2.toml", "--download"), "has no `downloads`")


@pytest.mark.slow
def test_one_command_fetches_converts_trains_and_reports(requests, tmp_path, started):
    weights = tmp_path / "public.safetensors"
    origin = Origin("public", unknown_data=True, public_data="ImageNet-1k")
    model_store.save(weights, with_origin(make_learner(max_shot=1), origin))
    pets = class_folders(tmp_path / "pets", 5, 8)
    bindings = [*SHORT, f"Recipe.init_from={str(weights)!r}"]
    flags = [LAPTOP, "--download", f"--images={pets}", f"--output={tmp_path}/out"]
    flags += [f"--gin_bindings={binding}" for binding in bindings]
    finished = call(study, *flags)
    assert finished.status == 0, finished.err
    rows = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert {(row["training"]["method"], row["source"], row["shot"]) for row in rows} == {
        (method, source, shot)
        for method in ("Pre-trained", "Control", "SCONE", "SCONE, shared row")
        for source in ("omniglot", "cifar100_small", "pets")
        for shot in (1, 4)
    }
    assert all((row["max_shot"] > 1) == ("SCONE" in row["training"]["method"]) for row in rows)
    assert rows[-1]["trained_on"] == ["omniglot", "cifar100_small"]
    assert not any(row["seen_classes"] for row in rows)
    differences = (tmp_path / "out/report/tables/differences.tex").read_text()
    assert r"shared row\ddag{} & omniglot" in differences and "ImageNet-1k" in differences
    assert call(study, *flags).out.endswith(finished.out[-500:])
    assert (len(requests), len(started)) == (3, 4)


@pytest.mark.slow
def test_the_study_of_the_effect_differs_only_in_the_rows_and_the_draw(requests, tmp_path, started):
    bindings = [*SHORT, "Conv4.width=4", "train_shots=(1, 9)", "Recipe.test_shots=[None, 2]"]
    flags = [f"--gin_bindings={binding}" for binding in bindings]
    finished = call(
        study, "gin/studies/effect.toml", "--download", f"--output={tmp_path}/o", *flags
    )
    assert finished.status == 0, finished.err
    rows = json.loads((tmp_path / "o/results.json").read_text())["results"]
    assert [(row["max_shot"], row["shot"]) for row in rows] == [
        (rows, shot) for rows in (1, 1, 1, 8) for shot in (None, 2)
    ]
    assert len(rows[0]["shot_counts"]) > 1 and rows[-1]["smoothing"] == 0.6
    twin, even, scone = (
        json.loads((tmp_path / f"o/runs/{name}-seed0/run.json").read_text())["settings"]
        for name in ("unconditioned", "unconditioned_even_shots", "scone")
    )
    for other, setting in ((even, "shot_power"), (scone, "max_shot")):
        changed = {name.rpartition(".")[2] for name, _ in twin.items() ^ other.items()}
        assert changed == {setting, "method"}
    assert (len(requests), len(started)) == (1, 4)


def spec(*splits):
    sizes = [size for split in splits for size in split]
    return DatasetSpec(
        "", tuple(map(str, range(len(sizes)))), tuple(sizes), tuple(map(len, splits))
    )


@pytest.mark.parametrize(
    ("train", "shots", "least"),
    [([30] * 10, 15, 20), ([1, *[12] * 9], 7, 12), ([3, *[30] * 4], 2, 3)],
)
def test_episodes_fit_the_classes_and_a_few_small_ones_are_left_out(train, shots, least):
    bindings = preparing.fitting_bindings({"photos": spec(train, [40] * 5, [40] * 5)})
    assert f"EpisodeConfig.shot=(1, {shots})" in bindings
    assert f"EpisodeConfig.min_images_per_class={least}" in bindings


def test_folders_that_cannot_train_are_refused(tmp_path):
    with pytest.raises(InputError, match="photos/valid lacks"):
        preparing.fitting_bindings({"photos": spec([9] * 5, [1] * 5, [9] * 5)})
    folder, output = class_folders(tmp_path / "a/few", 3, 2), f"--output={tmp_path}/out"
    assert_refused(call(study, LAPTOP, f"--images={folder}", output), "15 classes", "--download")
    twin = class_folders(tmp_path / "b/few", 3, 2)
    assert_refused(call(study, LAPTOP, f"--images={folder}", f"--images={twin}", output), "Rename")
    assert_refused(call(study, LAPTOP, "--images=gs://bucket/photos", output), "only local paths")
