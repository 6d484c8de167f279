import collections
import dataclasses
import hashlib
import shutil

import pytest
from PIL import Image

from data_prep import sources, upstream
from data_prep.plan import Options
from scone_tf.data import official
from scone_tf.data.hierarchy import Graph
from scone_tf.data.spec import read_spec
from tests.data.helpers import decoded, difference, encoded, photo
from tests.data_prep.helpers import (
    Converted,
    assert_plan_is_the_benchmarks,
    attempt,
    jpeg,
    tar,
    write_files,
)
from tests.miniatures import assert_refused

ENTITY, ANIMAL, CARNIVORE, DEVICE = "n00001740", "n00015388", "n02075296", "n03183080"
FISH, FIG, CAT, DOG, FAN, SAW = (f"n1000000{number}" for number in (6, 5, 4, 3, 2, 1))
CHILDREN = {
    ENTITY: [ANIMAL, DEVICE, FIG],
    ANIMAL: [CARNIVORE, FISH],
    CARNIVORE: [CAT, DOG],
    DEVICE: [FAN, SAW],
}
CMYK = encoded(Image.fromarray(photo()).convert("CMYK"), "JPEG")
IMAGES = {leaf: {f"{leaf}_1.JPEG": jpeg(1)} for leaf in (FIG, CAT, DOG, FAN, SAW)} | {
    FISH: {"f_2.JPEG": jpeg(2), "f_10.JPEG": CMYK, "f_3.JPEG": jpeg(3), "f_4.JPEG": jpeg()[:-40]}
}
DUPLICATES = f"## A comment\n{FISH}/f_3.JPEG  # gull.jpg\n".encode()


@pytest.fixture
def root(tmp_path, monkeypatch):
    """WordNet in miniature, and a duplicate list that stands in for upstream's."""
    checksums = {"duplicates.txt": hashlib.sha256(DUPLICATES).hexdigest()}
    monkeypatch.setattr(upstream, "DUPLICATE_LISTS", checksums)
    edges = "".join(f"{parent} {child}\n" for parent in CHILDREN for child in CHILDREN[parent])
    words = "".join(f"{node}\tword, of {node}\n" for node in [*CHILDREN, *IMAGES])
    return write_files(
        tmp_path, {"wordnet.is_a.txt": edges, "words.txt": words, "duplicates.txt": DUPLICATES}
    )


def layout(kind):
    archives = {f"{leaf}.tar": tar(images, "w") for leaf, images in IMAGES.items()}
    return {
        "folders": {f"{leaf}/{name}": x for leaf in IMAGES for name, x in IMAGES[leaf].items()},
        "class archives": archives,
        "one archive": {"ILSVRC2012_img_train.tar": tar(archives, "w")},
    }[kind]


@pytest.mark.parametrize("kind", ["folders", "class archives", "one archive"])
def test_a_miniature_is_split_by_wordnet_and_counted_as_written(root, kind):
    write_files(root, layout(kind))
    made = Converted("ilsvrc_2012", root, root / "records", f"--splits_root={root}")
    assert made.spec.class_names == (FIG, FISH, DOG, CAT, SAW, FAN)
    assert made.spec.graphs["train"].children == {ENTITY: (FIG, FISH), FIG: (), FISH: ()}
    assert made.spec.graphs["valid"].words[CARNIVORE] == f"word, of {CARNIVORE}"
    was_cmyk, kept = made.images[FISH]
    assert difference(decoded(was_cmyk), photo()) < 6 and kept == jpeg(2)
    assert made.json["images_per_class"]["TRAIN"] == {ENTITY: 3, FIG: 1, FISH: 2}
    assert len(made.rejected) == 1 and "not comparable" in made.err


def test_version_two_trains_on_everything(root):
    write_files(root, layout("folders"))
    made = Converted("ilsvrc_2012_v2", root, root / "records", f"--splits_root={root}")
    assert made.names("train") == sorted(IMAGES)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"duplicates.txt": DUPLICATES[:-3]}, "is not Meta-Dataset's list"),
        ({"n99999999/1.JPEG": jpeg()}, "does not list the class n99999999"),
        ({f"{ANIMAL}/1.JPEG": jpeg()}, "has other classes below it"),
        ({"words.txt": f"{ENTITY}\tentity\n"}, f"lacks {ANIMAL}"),
        ({f"{FISH}.tar": tar(IMAGES[FISH], "w")[:700]}, "is damaged"),
    ],
)
def test_faulty_inputs_are_refused(root, change, cause):
    write_files(root, layout("class archives") | change)
    assert_refused(attempt("ilsvrc_2012", root, root / "records", f"--splits_root={root}"), cause)


def test_nothing_is_written_without_the_duplicate_lists(root):
    finished = attempt("ilsvrc_2012", write_files(root, layout("folders")), root / "records")
    assert_refused(finished, "would differ from the benchmark's", "--download", "--splits_root")
    assert not (root / "records/ilsvrc_2012").exists()


def test_upstreams_lists_name_403_duplicates(real_data, tmp_path):
    options = Options("ilsvrc_2012", tmp_path, tmp_path, "", real_data("meta_dataset"))
    assert len(upstream.imagenet_duplicates(options)) == 403


@pytest.mark.slow
@pytest.mark.parametrize("source", ["ilsvrc_2012", "ilsvrc_2012_v2"])
def test_the_real_wordnet_gives_upstreams_spec(real_data, tmp_path, source):
    root = shutil.copytree(real_data("annotations") / "imagenet", tmp_path / "imagenet")
    expected = read_spec(real_data("meta_dataset") / f"{source}_dataset_spec.json")
    for name in expected.class_names:
        (root / name).mkdir()
    spec = assert_plan_is_the_benchmarks(real_data, source, root, expected.images_per_class)
    assert official.difference(source, spec) is None
    flat = dict.fromkeys(spec.graphs["train"].leaves(), ())
    flattened = dataclasses.replace(spec, graphs=spec.graphs | {"train": Graph(flat, {})})
    assert "another class hierarchy" in official.difference(source, flattened)


def test_tiered_imagenet_has_the_published_classes_and_images(real_data, tmp_path):
    root = shutil.copytree(real_data("annotations") / "imagenet", tmp_path / "imagenet")
    whole = read_spec(real_data("meta_dataset") / "ilsvrc_2012_v2_dataset_spec.json")
    sizes = collections.Counter(dict(zip(whole.class_names, whole.images_per_class, strict=True)))
    options = Options("tiered_imagenet", root, root, "", real_data("meta_dataset"))
    sizes.update(name.partition("_")[0] for name in upstream.imagenet_duplicates(options))
    for name in whole.class_names:
        (root / name).mkdir()
    plan = sources.load("tiered_imagenet").plan(options)
    spec = plan.spec("tiered_imagenet", [sizes[name] for name, _ in plan.classes])
    assert official.Counts.of(spec) == ((351, 97, 160), (448_695, 124_261, 206_209))
    assert official.difference("tiered_imagenet", spec) is None


def test_tiered_imagenet_leaves_out_a_class_of_two_categories(root):
    bird, dog, insect = "n01524359", "n02098550", "n02159955"
    edges = {bird: [FIG, CAT], dog: [DOG], insect: [FAN, CAT], ENTITY: [SAW, FISH]}
    write_files(root, layout("one archive"))
    lines = [f"{parent} {child}" for parent in edges for child in edges[parent]]
    words = [f"{node}\tword" for node in [*edges, *IMAGES]]
    write_files(root, {"wordnet.is_a.txt": "\n".join(lines), "words.txt": "\n".join(words)})
    made = Converted("tiered_imagenet", root, root / "records")
    assert (made.spec.class_names, made.spec.classes_per_split) == ((FIG, DOG, FAN), (1, 1, 1))
    assert made.images[DOG] == [jpeg(1)]


def mini_lists(root, *places):
    chosen = {"train": (FISH, places), "val": (DOG, [1]), "test": (CAT, [1])}
    for split, (name, own) in chosen.items():
        rows = "".join(f"{name}{place:08}.jpg,{name}\n" for place in own)
        write_files(root, {f"{split}.csv": f"filename,label\n{rows}"})
    return f"--splits_root={root}"


@pytest.mark.parametrize("kind", ["folders", "one archive"])
def test_mini_imagenet_takes_images_by_their_place_in_numeric_order(root, kind):
    write_files(root, layout(kind))
    made = Converted("mini_imagenet", root, root / "records", mini_lists(root, 1, 2))
    assert (made.spec.class_names, made.spec.classes_per_split) == ((FISH, DOG, CAT), (1, 1, 1))
    assert made.images[FISH] == [jpeg(2), jpeg(3)]  # By their names, f_10 would be the first.
    assert_refused(attempt("mini_imagenet", root, root / "b", mini_lists(root, 5)), "has 4 images")
    assert_refused(attempt("mini_imagenet", root, root / "c", mini_lists(root, 0)), "train.csv")
