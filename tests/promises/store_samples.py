"""Writes one tiny sample of each format, from generated data, and what this release makes of them.

When a format gets a new version: python -m tests.promises.store_samples NEW_FOLDER_NAME
Never write a stored folder again: it stands for the files that users have.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from data_prep import __main__ as data_prep
from data_prep import report as conversion_report
from scone_tf import FewShotClassifier, predict, study
from scone_tf.backbones.conv4 import Conv4
from scone_tf.backbones.keras_backbone import KerasBackbone
from scone_tf.backbones.resnet import ResNet
from scone_tf.backbones.resnet12 import ResNet12
from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data.store import ClassStore
from scone_tf.drawings.glyphs import write_glyphs
from scone_tf.encoding import presets
from scone_tf.heads import CascadeHead, ClapHead, TipAdapterHead, ZeroShotHead
from scone_tf.heads.base import Head
from scone_tf.heads.projection import ProjectedHead
from scone_tf.layers.conditioning import LogShotConditioning
from scone_tf.learners import maml
from scone_tf.learners.cnaps import Cnaps
from scone_tf.learners.metric import MetricLearner
from scone_tf.learners.proto_maml import ProtoMaml
from scone_tf.learners.sur import SurLearner
from scone_tf.learners.url import Url
from scone_tf.review.store import Choice, File, Store
from scone_tf.storage import model_store
from scone_tf.system import cli
from tests.labelling import samples
from tests.miniatures import attached, call, make_episode, small_keras_model, with_origin
from tests.storage.pretrained import foreign

STORED = Path(__file__).with_name("stored")
RECIPE = """\
include 'parts/small_scale.gin'
include 'parts/data/shot_range.gin'
include 'parts/learner/small_protonet.gin'
Recipe.train_sources = ['glyphs']
EpisodeConfig.way = 2
Conv4.width = 4
Pretraining.batch_size = 8
image_size = 16
pretrain_steps = 2
finetune_steps = 2
validate_every = 2
valid_episodes = 2
test_episodes = 4
train_shots = (1, 2)
test_shots = [1, 2]
max_shot = 2
precision = 'float32'
"""
STUDY = """\
format = 1
title = "A sample"
configs = ["recipe.gin"]

[[methods]]
name = "SCONE"
configs = ["parts/difficulty/uniform.gin"]
"""
RUN = "study/runs/scone-seed0"


def run(command, *flags):
    assert cli.run(command.main, command.define_flags, "", flags) == 0


def logits(path):
    """A model's output for a fixed episode."""
    return model_store.load(str(path))(make_episode((1, 3, 2, 1, 1), 1)).numpy().tolist()


def _records():
    write_glyphs(Path("records/glyphs"), (2, 2, 2), 4)
    ClassStore(Path("records/glyphs"))
    for number, (pixels, name) in enumerate(
        zip(*samples.pictures({"red": 3, "grün": 2}), strict=True)
    ):
        Path("photos", name[:2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[:8, :8]).save(f"photos/{name[:2]}/{number}.png")
    convert_photos("records")
    with mock.patch.object(conversion_report, "build", side_effect=OSError):
        convert_photos("unfinished")


def convert_photos(root):
    for path in Path("photos").rglob("*.png"):
        os.utime(path, (0, 0))  # A conversion knows files by their times, which git does not keep.
    return call(data_prep, "folder", "--data_root=photos", f"--records_root_dir={root}")


def _models():
    """Saved models name their parts' classes, settings and weights, so each part has a sample."""
    Path("models").mkdir()
    kinds = [cls for cls in parts.REGISTRY.values() if issubclass(cls, Head)]
    heads = [cls() for cls in kinds if not cls.reads_names and cls is not CascadeHead]
    learners = {type(head).__name__: MetricLearner(head) for head in heads}
    learners |= {
        "LogShot": MetricLearner(conditioning=LogShotConditioning(9)),
        "ProjectedHead": MetricLearner(ProjectedHead(None, LogShotConditioning(9))),
        "Maml": maml.Maml(),
        "ProtoMaml": ProtoMaml(),
        "Cnaps": Cnaps(encoder_width=2),
        "Sur": SurLearner(class_counts=[2]),
    }
    backbones = dict.fromkeys(learners) | {
        "ResNet": ResNet(width=1),
        "ResNet12": ResNet12(1),
        "ViT": ViT(4, 1, 2, 4, 8, 2),
    }
    for name, backbone in backbones.items():
        learner = attached(learners.get(name) or MetricLearner(), backbone or Conv4(4))
        for weight in learner.trainable_weights:
            if not weight.numpy().any():  # A zero would hide a change in how it is used.
                weight.assign(np.random.default_rng(0).normal(0, 0.02, weight.shape))
        model = with_origin(learner, Origin(name))
        model_store.save(Path(f"models/{name}.safetensors"), model)


def scores(path):
    return FewShotClassifier.load(path).predict_proba("photos").tolist()


def _classifiers():
    """One for each kind of state that examples leave in a backbone, and the default head."""
    Path("classifiers").mkdir()
    on_keras = MetricLearner(conditioning=LogShotConditioning(9))
    on_keras.attach(KerasBackbone(small_keras_model()), Preprocessing(16))
    on_keras.save("models/KerasBackbone.keras")
    models = {
        "weights": attached(ProtoMaml(1), Conv4(4)),
        "shares": attached(Cnaps(statistics="task", encoder_width=2), Conv4(4)),
        "alignment": attached(Url(steps=2), Conv4(4)),
        "keras": on_keras,
        "views": with_origin(
            attached(MetricLearner(), ViT(4, 4, 2, 4, 8, 2)), Origin("public", unknown_data=True)
        ),
    }
    for name, model in models.items():
        FewShotClassifier(model).fit("photos").save(f"classifiers/{name}.safetensors")
    _classifiers_with_names()
    expected = {str(path): scores(path) for path in sorted(Path("classifiers").iterdir())}
    Path("scores.json").write_text(json.dumps(expected))


def _classifiers_with_names():
    """Their text tower is deleted afterwards, since a saved classifier must not need it."""
    folders = str(foreign.write_dinov2(Path("hub/a"))), str(foreign.write_siglip(Path("hub/b")))
    named = {"classes": {"gr": "green", "re": "red"}, "phrase": "a photo {}"}
    with mock.patch.dict(presets.PRESETS, accurate=presets.Preset(folders[0], second=folders[1])):
        FewShotClassifier("accurate", **named).fit("photos").save("classifiers/both.safetensors")
    for head in (ZeroShotHead(), TipAdapterHead(), ClapHead(2)):
        classifier = FewShotClassifier(folders[1], head=head, **named).fit("photos")
        classifier.save(f"classifiers/{type(head).__name__}.safetensors")
    shutil.rmtree("hub")


def _review_labels():
    store = Store(Path("labels.sqlite"))
    store.note({image: File(f"{image}.jpg") for image in "ab"})
    store.decide("first", dict.fromkeys("ab", Choice(None, "grün", "next")))
    store.close()


def main():
    Path("recipe.gin").write_text(RECIPE)
    Path("study.toml").write_text(STUDY)
    _records()
    _models()
    _classifiers()
    _review_labels()
    run(study, "study.toml", "--records_root_dir=records", "--output=study")
    photos = [f"--model={RUN}", "--support=photos", "--query=photos"]
    run(predict, *photos, "--save=classifier.safetensors", "--output=labels.jsonl", "--nocache")
    shutil.rmtree("study/report")
    for pattern in ("events.*", ".lock"):  # TensorBoard's names hold the machine's.
        for path in Path().rglob(pattern):
            path.unlink()
    expected = {str(path): logits(path) for path in sorted(Path("models").iterdir())}
    Path("logits.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    (STORED / sys.argv[1]).mkdir(parents=True)
    os.chdir(STORED / sys.argv[1])
    main()
