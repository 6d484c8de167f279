"""Runs the command, and reads what it wrote without our own reader."""

import io
import json
import tarfile

from data_prep import __main__ as command
from data_prep import sources
from data_prep.plan import Options
from scone_tf.data.spec import read_spec
from tests.data.helpers import encoded, noise, read_with_tensorflow
from tests.miniatures import call


def run(*flags):
    return call(command, *flags)


def attempt(source, root, records, *flags):
    return run(
        source, f"--data_root={root}", f"--records_root_dir={records}", "--workers=1", *flags
    )


class Converted:
    """A conversion that has to succeed. `images` maps each class's name to its records' images."""

    def __init__(self, source, root, records, *flags):
        status, self.out, self.err = attempt(source, root, records, "--name=made", *flags)
        assert status == 0, self.err
        self.folder = records / "made"
        self.json = json.loads((self.folder / "dataset_spec.json").read_text())
        self.report = json.loads((self.folder / "conversion.json").read_text())
        self.rejected = {entry["file"]: entry["reason"] for entry in self.report["rejected"]}
        self.spec = read_spec(self.folder / "dataset_spec.json")
        self.images = {}
        for class_id, name in enumerate(self.spec.class_names):
            found = read_with_tensorflow(self.folder / f"{class_id}.tfrecords")
            assert [label for _, label in found] == [class_id] * self.spec.images_per_class[
                class_id
            ]
            self.images[name] = [image for image, _ in found]

    def names(self, split):
        return [self.spec.class_names[i] for i in self.spec.classes(split)]


def jpeg(seed=0):
    return encoded(noise(seed), "JPEG")


def write_files(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def class_folders(root, classes, images):
    pairs = [(label, number) for label in range(classes) for number in range(images)]
    return write_files(root, {f"c{c:02}/{n:02}.jpg": jpeg(c * images + n) for c, n in pairs})


def tar(contents, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def reference(real_data, source):
    return json.loads((real_data("meta_dataset") / f"{source}_dataset_spec.json").read_text())


def assert_plan_is_the_benchmarks(real_data, source, root, counts=None):
    """Compares a source's planned spec with upstream's. `counts` stands in for absent images."""
    upstream = real_data("meta_dataset")
    labels = write_files(root / "lists", {p.name: p.read_bytes() for p in upstream.glob("*.txt")})
    plan = sources.load(source).plan(Options(source, root, root, source, splits_root=labels))
    expected = reference(real_data, source)
    spec = plan.spec(source, counts or [len(images) for _, images in plan.classes])
    assert spec.to_json(expected["path"]) == expected
    return spec
