"""What the commands `train` and `evaluate` do, as functions. Each starts TensorFlow when called."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from scone_tf.core import wording
from scone_tf.core.errors import BadSetting, InputError, check_choice, check_integer
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import store
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.spec import SPLITS
from scone_tf.evaluation import task
from scone_tf.evaluation.results import Row
from scone_tf.evaluation.tables import accuracy_table
from scone_tf.system import files, runtime

if TYPE_CHECKING:
    from scone_tf.heads.base import Head
    from scone_tf.learners.episodic import EpisodicLearner

Location: TypeAlias = str | os.PathLike[str]


def load_model(model: Location) -> "EpisodicLearner":
    """Opens a trained model as a Keras learner.

        learner = scone_tf.load_model("runs/demo")
        logits = learner(episode)

    Args:
        model: A run folder, one of its stages' folders, a model file, a learner's `.keras` file,
            or public weights such as 'hf://facebook/dinov2-small'.
    """
    runtime.start_tensorflow()
    from scone_tf.storage import model_store

    return model_store.load(os.fspath(model))


def share_model(model: "Location | EpisodicLearner", output: Location) -> None:
    """Writes a model as a folder with a model card, as `scone share` does. It uploads nothing.

        scone_tf.share_model("runs/demo", "my_model")

    Args:
        model: A learner, or anything that `load_model` takes. A run's card gets its test results.
        output: A folder that holds no model yet.
    """
    folder = files.user_path(output, "--output")
    runtime.start_tensorflow()
    from scone_tf.evaluation import sharing

    if isinstance(model, str | os.PathLike):
        learner = load_model(model)
        sharing.write(folder, learner, sharing.results_of(learner, Path(model).expanduser()))
    else:
        model.check_attached()
        sharing.write(folder, model, [])


def train_model(
    gin_config: Location | Sequence[Location],
    records_root: Location | None = None,
    *,
    bindings: str | Sequence[str] = (),
    run_dir: Location | None = None,
    train_sources: str | Sequence[str] | None = None,
    valid_sources: str | Sequence[str] | None = None,
    test_sources: str | Sequence[str] | None = None,
    init_from: Location | None = None,
    seed: int | None = None,
    profile_steps: int = 0,
    dry_run: bool = False,
    callback: Callable[[str, int, dict[str, float]], None] | None = None,
) -> list[Row]:
    """Runs or resumes a recipe, as `scone train` does, and returns the rows of its test.

        results = scone_tf.train_model("gin/demo.gin", bindings=["finetune_steps=200"])

    Args:
        gin_config: A recipe, or a recipe and then parts.
        records_root: The folder with one folder of records per source. The default is $RECORDS.
        bindings: Gin bindings, which replace the recipe's.
        run_dir: Where the run is kept. The default is runs/<recipe>.
        train_sources: Replaces the recipe's, as do `valid_sources` and `test_sources`.
        init_from: A run or a model that replaces pre-training.
        seed: The random seed for the weights and the episodes. The default is 0.
        profile_steps: How many steps of each stage to profile for TensorBoard.
        dry_run: Only check the run and time a few steps. Then a row is a line of its plan, with a
            `title` and its `steps`, `images` and `seconds`.
        callback: Gets the stage ('pretrain' or 'finetune'), its step, and the scalars under their
            TensorBoard tags, whenever TensorBoard does. An exception that it raises ends the run.
    """
    names = [os.fspath(name) for name in _listed(gin_config)]
    if not names:
        raise InputError("`gin_config` is empty. Give a recipe, such as 'gin/demo.gin'.")
    if callback is not None and not callable(callback):
        raise BadSetting(f"`callback` is {callback!r}. Give a function of (stage, step, scalars).")
    runtime.start_tensorflow()
    from scone_tf import config
    from scone_tf.devices.replicas import process_replicas
    from scone_tf.training import run

    replicas = process_replicas()
    sources = {"train": train_sources, "valid": valid_sources, "test": test_sources}
    overrides: dict[str, Any] = {
        f"{split}_sources": _listed(given) for split, given in sources.items() if given is not None
    }
    if init_from is not None:
        overrides["init_from"] = os.fspath(init_from)
    if seed is not None:
        overrides["seed"] = seed
    configured = config.load(names, _listed(bindings), overrides)
    folder = files.user_path(run_dir or Path("runs") / Path(names[0]).stem, "--run_dir")
    with replicas.explaining_failures(), runtime.writing_to(folder):
        if dry_run:
            work = run.dry_run(configured, folder, _records(records_root), replicas)
            return [line.as_row() for line in work]
        return run.run(
            configured, folder, _records(records_root), replicas, profile_steps, callback
        )


def evaluate_model(
    model: "Location | EpisodicLearner | Callable[..., Any]",
    records_root: Location | None = None,
    sources: str | Sequence[str] | None = None,
    *,
    split: str = "test",
    episodes: int = 600,
    way: int | None = None,
    shots: int | Sequence[int] = (),
    queries: int | None = None,
    min_images_per_class: int = 0,
    seed: int = 0,
    precision: str = "auto",
    head: "str | Head | None" = None,
    learner: "EpisodicLearner | None" = None,
    gin_config: Location | Sequence[Location] = (),
    bindings: str | Sequence[str] = (),
    phrase: str = wording.DEFAULT_PHRASE,
    image_size: int | None = None,
    preprocessing: Preprocessing | None = None,
    name: str | None = None,
    output: Location | None = None,
    cache: Location | None = None,
) -> list[Row]:
    """Tests a model on episodes, as `scone evaluate` does. Returns a row per source and shot.

        results = scone_tf.evaluate_model("runs/demo", "RECORDS", "omniglot", way=5, shots=[1, 5])

    Without `way` and `shots`, the episodes are Meta-Dataset's.

    Args:
        model: A learner, anything that `load_model` takes, a preset such as 'fast', or a function
            of your own. That gets NumPy arrays: the support images, uint8 [support, size, size, 3];
            their labels, int32 [support]; and the query images. It returns logits [query, way].
            If it has an argument `class_names`, that gets each label's name.
        records_root: The folder with one folder of records per source. The default is $RECORDS.
        sources: The default is every source that has `split`.
        episodes: How many to test, for each source and shot.
        queries: Query images per class. The default is up to 10.
        min_images_per_class: Smaller classes are left out.
        seed: The random seed for the episodes.
        precision: 'auto', 'float32', 'mixed_bfloat16' or 'mixed_float16'.
        head: Test the model's weights under this head: an object, or the name of its class.
        learner: Test them under this learner, which needs no backbone.
        gin_config: Test them under the learner that these gin parts and `bindings` describe.
        phrase: For a head that reads the classes' names, the sentence that {} puts each into.
        image_size: Test at this size, in place of the model's own.
        preprocessing: For a function, the size of its images and how they are resized.
        name: The method's name in reports.
        output: A JSON file for the results, which `scone report` reads.
        cache: A folder that keeps the images' features for further tests of the same weights.
    """
    check_choice("split", split, SPLITS)
    check_integer("episodes", episodes)
    check_integer("seed", seed, 0)
    wording.check_phrase(phrase)
    if image_size is not None:
        check_integer("image_size", image_size)
    config = EpisodeConfig(
        way=way, queries=queries, min_images_per_class=min_images_per_class,
        max_support=max(500, way or 0),
    )  # fmt: skip
    stores = _open_sources(_records(records_root), _listed(sources or ()), split)
    tasks = task.make_tasks(stores, split, config, episodes, seed, _listed(shots))
    path = files.user_path(output, "--output") if output else None
    if path:
        files.check_output_file(path, "--output")

    runtime.start_tensorflow()
    from scone_tf.devices.replicas import process_replicas
    from scone_tf.encoding.cache import opened
    from scone_tf.evaluation import testing
    from scone_tf.learners.episodic import EpisodicLearner

    changes = (head, learner, [os.fspath(file) for file in _listed(gin_config)], _listed(bindings))
    replicas = process_replicas()
    if isinstance(model, str | os.PathLike | EpisodicLearner):
        if preprocessing:
            raise BadSetting("A learner has its own `preprocessing`. Give only `image_size`.")
        with replicas.scope():
            tested = _changed(_opened(model, keeps_head=not any(changes)), image_size, *changes)
        return testing.score_learner(
            tested, tasks, precision, replicas, name, path, opened(cache), phrase
        )
    if not callable(model):
        raise BadSetting(f"`model` is {model!r}. Give a learner, a path or a function.")
    if any(changes):
        raise BadSetting("A function has no head or learner to replace. Leave those arguments out.")
    preprocessing = preprocessing or Preprocessing()
    if image_size:
        preprocessing = dataclasses.replace(preprocessing, image_size=image_size)
    return testing.score_function(model, tasks, preprocessing, name, path)


def print_results(rows: list[Row]) -> None:
    """Prints the commands' table. Of several workers, only the chief does."""
    from scone_tf.devices.replicas import process_replicas

    if process_replicas().is_chief:
        print(accuracy_table(rows))


def _opened(model: "Location | EpisodicLearner", keeps_head: bool) -> "EpisodicLearner":
    """A preset is the network and the head that `predict` uses, unless it is to get another."""
    from scone_tf.encoding import presets
    from scone_tf.evaluation import variants
    from scone_tf.learners.episodic import EpisodicLearner

    if isinstance(model, EpisodicLearner):
        model.check_attached()
        return model
    if not presets.is_preset(model):
        return load_model(model)
    learner, head = presets.open_model(model, head="auto" if keeps_head else "model")
    learner.origin = dataclasses.replace(learner.origin, name=str(model))
    return variants.renamed(variants.under_trained_head(learner, head), str(model))


def _changed(
    model: "EpisodicLearner",
    image_size: int | None,
    head: "str | Head | None",
    learner: "EpisodicLearner | None",
    gin_config: list[str],
    bindings: list[str],
) -> "EpisodicLearner":
    """The model itself, or the learner that was asked for on a copy of its weights."""
    from scone_tf import config
    from scone_tf.evaluation import variants
    from scone_tf.learners import transfer

    tested, name = model, model.origin.name
    if gin_config or bindings:
        if learner:
            raise BadSetting("`learner` and gin both describe the learner. Give only one of them.")
        learner = config.load_learner(model, gin_config, bindings)
    if head:
        learner = transfer.with_head(learner or model, head)
    if learner:
        tested = transfer.untrained_on(model, learner)
        name += f" as {tested.title}"
    if image_size and image_size != model.preprocessing.image_size:
        tested = variants.resized(tested, image_size)
        name += f" at {image_size} px"
    return model if tested is model else variants.renamed(tested, name)


def _listed(value: Any) -> list[Any]:
    """Lets one name or number stand where several are expected."""
    return [value] if isinstance(value, str | os.PathLike | int) else list(value)


def _records(root: Location | None) -> Path | None:
    root = root or os.environ.get("RECORDS")
    return files.user_path(root, "--records_root_dir") if root else None


def _open_sources(root: Path | None, names: list[str], split: str) -> list[store.ClassStore]:
    if root is None:
        raise InputError("No folder of records was given. Pass --records_root_dir or set $RECORDS.")
    if names:
        return list(store.open_sources(root, names).values())
    stores = store.open_sources(root, store.list_sources(root)).values()
    if with_split := [each for each in stores if each.spec.classes(split)]:
        return with_split
    raise InputError(f"No source in {root} has a {split} split. Check --records_root_dir.")
