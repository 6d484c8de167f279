"""Carries out a recipe in a run folder, from wherever that run has got to."""

import contextlib
import dataclasses
import secrets
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from scone_tf.core import parts
from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.data import pipeline
from scone_tf.data.spec import SPEC_FILE
from scone_tf.data.store import ClassStore
from scone_tf.devices import hardware
from scone_tf.devices.replicas import Replicas
from scone_tf.drawings import glyphs
from scone_tf.evaluation import testing
from scone_tf.evaluation.results import Row, read_results, write_results
from scone_tf.evaluation.scoring import Evaluator
from scone_tf.learners import transfer
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.learners.metric import baseline
from scone_tf.storage import model_store
from scone_tf.storage.run_dir import Manifest, RunDir
from scone_tf.system import files
from scone_tf.system.console import log
from scone_tf.training import finetuning, plan, resuming
from scone_tf.training.recipe import Recipe
from scone_tf.training.run_data import RunData
from scone_tf.training.stages import Callback, Stages


@dataclasses.dataclass(frozen=True)
class Configured:
    """A recipe, with its operative configuration as gin text and as name -> value.

    Attributes:
        settings: Also holds a fingerprint of the code of each part that is not ours.
        unused_bindings: What the user has bound, but that this recipe's parts do not read.
    """

    recipe: Recipe
    text: str
    settings: Mapping[str, str]
    unused_bindings: Sequence[str] = ()


def run(
    configured: Configured,
    folder: Path,
    records_root: Path | None,
    replicas: Replicas,
    profile_steps: int = 0,
    callback: Callback | None = None,
) -> list[Row]:
    """Checks everything, runs the stages that are left, and returns the test results."""
    run_dir = RunDir(folder)
    check_shared(run_dir, replicas)
    if _has_finished(configured, run_dir, records_root):
        return read_results(run_dir.results)
    with run_dir.claimed() if replicas.is_chief else contextlib.nullcontext():
        stages, model, manifest = _prepare(configured, run_dir, run_dir, records_root, replicas)
        stages = dataclasses.replace(stages, profile_steps=profile_steps, callback=callback)
        recipe = stages.recipe
        pretrained, longer = _is_pretrained(recipe, run_dir), _pretrains_longer(recipe, run_dir)
        judge = finetuning.load_judge(stages)

        replicas.sum_over_workers()  # Every worker has read the folder before the chief changes it.
        if replicas.is_chief:
            if longer:
                run_dir.supersede_finetuning()
            run_dir.write_manifest(manifest)
            files.write_text(run_dir.config, stages.configuration)
        _introduce(stages, model)
        log.info("Watch it with: tensorboard --logdir %s", shlex.quote(str(folder)))
        plan.announce(plan.make(stages, model), replicas.on_gpu)

        if not pretrained:
            if not recipe.init_from:
                stages.pretrain(model)
            elif _lacks_statistics(recipe, model):
                stages.estimate_statistics(model, recipe.pretraining.statistics_batches)
            if replicas.is_chief:
                run_dir.pretrain.path.mkdir(exist_ok=True)
                model_store.save(run_dir.pretrain.model, model)
        if recipe.adapts:
            final = finetuning.finetune(stages, model, judge)
        else:
            final = finetuning.without_training(stages, model)
            if recipe.method:
                training = final.origin.training | {"method": recipe.method}
                final.origin = dataclasses.replace(final.origin, training=training)
        if final is not model and replicas.is_chief:
            run_dir.finetune.path.mkdir(exist_ok=True)
            model_store.save(run_dir.finetune.model, final)
        models = [model, final] if recipe.adapts and recipe.test_pretrained else [final]
        rows = _test(stages, models)
        if replicas.is_chief:
            write_results(run_dir.results, rows)
            run_dir.write_manifest(dataclasses.replace(manifest, finished=True))
            run_dir.unfinished_results.unlink(missing_ok=True)
        return rows


def dry_run(
    configured: Configured, folder: Path, records_root: Path | None, replicas: Replicas
) -> list[plan.Work]:
    """Makes the checks of `run`, and times what it would do. It writes nothing to `folder`."""
    run_dir = RunDir(folder)
    if _has_finished(configured, run_dir, records_root):
        return []
    with tempfile.TemporaryDirectory() as scratch:
        generated = RunDir(Path(scratch))
        stages, model, _ = _prepare(configured, run_dir, generated, records_root, replicas)
        finetuning.load_judge(stages)
        _introduce(stages, model)
        work = plan.make(stages, model, always_time=True)
    plan.warn_if_long(work, replicas.on_gpu)
    return work


def check_shared(run_dir: RunDir, replicas: Replicas) -> None:
    """The chief leaves a file of a random name, which every worker must see."""
    if replicas.workers == 1:
        return
    token = secrets.randbits(48) if replicas.is_chief else 0
    if replicas.is_chief:
        files.ensure_writable(run_dir.path, "--run_dir")
        run_dir.marker(token).touch()
    marker = run_dir.marker(int(replicas.sum_over_workers(token)))
    seeing = int(replicas.sum_over_workers(marker.exists()))
    if replicas.is_chief:
        marker.unlink()
    if seeing < replicas.workers:
        raise InputError(
            f"Only {seeing} of the {replicas.workers} workers see the first one's run folder. Give "
            "all of them one --run_dir, on a file system that they share."
        )


def _has_finished(configured: Configured, run_dir: RunDir, records_root: Path | None) -> bool:
    """Also refuses a folder that holds another run."""
    manifest = Manifest(dict(configured.settings), configured.recipe.steps)
    if old := run_dir.read_manifest():
        resuming.check_continues(run_dir.path, old, manifest)
        resuming.check_records(run_dir.path, old, records_root)
        if run_dir.has_finished(old, manifest):
            log.info("The run in %s has finished.", run_dir.path)
            return True
    return False


def _pretrains_longer(recipe: Recipe, run_dir: RunDir) -> bool:
    old = run_dir.read_manifest()
    return old is not None and old.steps["pretrain"] < recipe.steps["pretrain"]


def _is_pretrained(recipe: Recipe, run_dir: RunDir) -> bool:
    return run_dir.pretrain.model.exists() and not _pretrains_longer(recipe, run_dir)


def _lacks_statistics(recipe: Recipe, model: EpisodicLearner) -> bool:
    return not model.origin.running_statistics and recipe.learner.statistics.needs_running


def _prepare(
    configured: Configured,
    run_dir: RunDir,
    generated_in: RunDir,
    records_root: Path | None,
    replicas: Replicas,
) -> tuple[Stages, EpisodicLearner, Manifest]:
    """Opens and checks the first model and the data. It writes only generated records."""
    old = run_dir.read_manifest()
    computation = resuming.choose_computation(configured.recipe, old, replicas)
    recipe = resuming.with_computation(configured.recipe, computation)
    _check_batch_size(recipe)
    for name in configured.unused_bindings:
        log.warning("`%s` has no effect on this method.", name)
    model = _first_model(recipe, run_dir, replicas, _is_pretrained(recipe, run_dir))
    trains = recipe.adapts or _lacks_statistics(recipe, model) or not recipe.init_from
    data = RunData(recipe, records_root, trains, _generated(recipe, generated_in, replicas))
    manifest = Manifest(
        dict(configured.settings),
        recipe.steps,
        sources={name: store.spec.fingerprint() for name, store in data.stores.items()},
        pixels={name: store.pixels_id for name, store in data.stores.items()},
        computation=computation,
    )
    if old:  # A stage that is done may have used sources that are not opened again.
        manifest.sources = old.sources | manifest.sources
        manifest.pixels = old.pixels | manifest.pixels
    reader = recipe.hardware.reader(model.preprocessing)
    stages = Stages(recipe, configured.text, run_dir, data, reader, replicas, computation)
    _check_datasets(stages)
    return stages, model, manifest


def _check_batch_size(recipe: Recipe) -> None:
    stage = recipe.pretraining
    if recipe.steps["pretrain"] and stage.batch_size % (stage.draws_per_batch * stage.shards):
        raise InputError(
            f"`batch_size` is {stage.batch_size}. Use a multiple of `draws_per_batch` times "
            f"`shards`, which is {stage.draws_per_batch * stage.shards}."
        )


def _generated(recipe: Recipe, run_dir: RunDir, replicas: Replicas) -> list[ClassStore]:
    if not recipe.generate_glyphs:
        return []
    folder = run_dir.generated_records / glyphs.NAME
    if replicas.is_chief and not (folder / SPEC_FILE).exists():
        log.info("Drawing invented characters into %s.", folder)
        glyphs.write_glyphs(folder)
    replicas.sum_over_workers()
    return [ClassStore(folder)]


def _first_model(
    recipe: Recipe, run_dir: RunDir, replicas: Replicas, pretrained: bool
) -> EpisodicLearner:
    """The run's own pre-trained model, else the one to start from, else an untrained one."""
    with replicas.scope():
        if pretrained:
            model = model_store.read(run_dir.pretrain.model)
        elif recipe.init_from:
            model = _adopt(recipe, model_store.load(recipe.init_from, stage="pretrain"))
        else:
            model = baseline(recipe.learner)
            model.attach(parts.copy(recipe.backbone), recipe.preprocessing, recipe.seed)
            unknown_data = recipe.backbone.brings_weights
            model.origin = Origin(run_dir.name, step=0, seed=recipe.seed, unknown_data=unknown_data)
    # A part that no file can hold must fail now, and not after hours of training.
    parts.describe([model.backbone, recipe.learner])
    recipe.learner.check_backbone(model.backbone)
    return model


def _adopt(recipe: Recipe, source: EpisodicLearner) -> EpisodicLearner:
    """Makes another model this run's starting point, with all of it that the recipe can use."""
    preprocessing, conditioned = source.preprocessing, source.conditioning.rows > 1
    if recipe.init_image_size:
        preprocessing = dataclasses.replace(preprocessing, image_size=recipe.init_image_size)
    if conditioned:
        transfer.check_fits(source, recipe.learner)
    if source.origin.stage == "finetune" and transfer.is_same_method(source, recipe.learner):
        learner = parts.copy(source)
    else:
        learner = parts.copy(recipe.learner) if conditioned else baseline(recipe.learner)
    transfer.transfer(source, learner, preprocessing, recipe.seed)
    learner.origin = dataclasses.replace(source.origin, stage="pretrain", training={})
    return learner


def _check_datasets(stages: Stages) -> None:
    """Meets now the mistakes that would otherwise wait for the end of pre-training."""
    if stages.recipe.finetuning.steps:
        stages.data.finetuning_data(stages.reader)(pipeline.counter(0, 1))
    if stages.recipe.steps["pretrain"]:
        stages.data.training_batches(stages.reader)(pipeline.counter(0, 1))


def _introduce(stages: Stages, learner: EpisodicLearner) -> None:
    precision = stages.execution(learner).precision
    log.info("Device: %s. Precision: %s.", hardware.describe(stages.replicas), precision)
    log.info(
        "%s at %d px%s, with %s statistics.",
        learner.backbone.title,
        learner.preprocessing.image_size,
        f" from {stages.recipe.init_from}" if stages.recipe.init_from else "",
        stages.recipe.learner.statistics,
    )
    stages.data.log_summary()
    testing.warn_of_overlap(stages.after_training(learner.origin), stages.data.test_tasks)
    _warn_of_idle_replicas(stages.recipe, stages.replicas.count)


def _warn_of_idle_replicas(recipe: Recipe, replicas: int) -> None:
    for stage, setting, busy in (
        ("pretrain", "Pretraining.shards", recipe.pretraining.shards),
        ("finetune", "episodes_per_update", recipe.finetuning.per_update),
    ):
        if recipe.steps[stage] and busy < replicas:
            log.warning(
                "`%s` is %d, so that stage's updates keep only %d of the %d replicas busy. "
                "%s=%d would use all, but is another experiment.",
                setting, busy, busy, replicas, setting, replicas,
            )  # fmt: skip


def _test(stages: Stages, models: list[EpisodicLearner]) -> list[Row]:
    """Tests each model on the same episodes, reusing the rows that an earlier attempt finished."""
    run_dir, rows = stages.run_dir, []
    paths = (run_dir.unfinished_results, run_dir.results)
    earlier = [row for path in paths if path.exists() for row in read_results(path)]
    stages.replicas.sum_over_workers()
    log.info("Testing.")
    for model in models:
        execution = stages.execution(model)
        evaluator = Evaluator(model, stages.reader, stages.replicas, execution=execution)
        for task in stages.data.test_tasks:
            description = testing.describe_test(model, task, execution.precision)
            known = next((row for row in earlier if description.items() <= row.items()), None)
            rows.append(
                known
                or testing.result_row(
                    task, description, evaluator.finite_scores(task), stages.replicas.count
                )
            )
            if stages.replicas.is_chief and not known:
                earlier.append(rows[-1])
                write_results(run_dir.unfinished_results, earlier)
    return rows
