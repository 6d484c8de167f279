"""Runs a study: every method of one of the papers' tables, the choices among them, and a report.

  python -m scone_tf.study gin/studies/laptop.toml --download
  python -m scone_tf.study gin/studies/table2_small.toml --records_root_dir=RECORDS
  python -m scone_tf.study gin/studies/table1.toml --grid --seeds=0,1,2 --list

The same command again skips the runs that have finished, and resumes the one that has not.
"""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError, suggestion
from scone_tf.evaluation.results import write_results
from scone_tf.storage.run_dir import RunDir
from scone_tf.studies import definition, preparing
from scone_tf.system import cli, files, runtime
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    cli.define_records_flag(values)
    flags.DEFINE_string("output", None, "The study's folder. The default is runs/<study>.", **own)
    flags.DEFINE_bool(
        "download", False, "Fetch and convert the open sources that the study names.", **own
    )
    flags.DEFINE_multi_string(
        "images", [], "Convert this folder of class folders, and train and test on it.", **own
    )
    flags.DEFINE_list("seeds", None, "Replaces the study's seeds, as in 0,1,2.", **own)
    flags.DEFINE_bool("grid", False, "Search the study's grid of hyperparameters.", **own)
    flags.DEFINE_multi_string(
        "only", [], "Run only this method and those that it builds on.", **own
    )
    flags.DEFINE_multi_string("gin_bindings", [], "A gin binding that applies to every run.", **own)
    flags.DEFINE_bool("list", False, "Print the unfinished runs' commands, and run none.", **own)


def _methods(study: definition.Study, only: list[str]) -> list[definition.Method]:
    names = [method.name for method in study.methods]
    for name in set(only).difference(names):
        hint = suggestion(name, names) or f" It has: {'; '.join(names)}."
        raise InputError(f"The study has no method {name!r}.{hint}")
    return [study.method(name) for name in only or names]


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments[1:])
    if not arguments:
        raise InputError("Name a study, such as gin/studies/table2_small.toml.")
    if values.seeds is not None and not all(seed.isdecimal() for seed in values.seeds or [""]):
        raise InputError(f"--seeds is {','.join(values.seeds)!r}. Give whole numbers, as in 0,1,2.")
    runtime.start_tensorflow()
    from scone_tf import config
    from scone_tf.reporting import writing
    from scone_tf.studies import running
    from scone_tf.studies.folder import StudyFolder

    path = config.find_config(arguments[0], kind="study")
    study = definition.read(path)
    methods = _methods(study, values.only)
    seeds = list(dict.fromkeys(map(int, values.seeds or study.seeds)))
    output = files.user_path(values.output or Path("runs") / path.stem, "--output")
    if RunDir(output).config.exists():
        raise InputError(f"{output} is a run's folder. Choose another --output.")
    records, bindings = cli.records_root(values), values.gin_bindings
    folders = [files.user_path(text, "--images") for text in values.images]
    if values.download or folders or (study.downloads and not values.list):
        records = records or output / "records"
        bindings = [*preparing.prepare(study, output, records, values.download, folders), *bindings]
    folder = StudyFolder(output, study, seeds, values.grid, bindings)
    runner = running.Runner(folder, methods, records)
    runner.check(with_records=not values.list)
    if values.list:
        print(*runner.commands(), sep="\n")
        return
    files.ensure_writable(output, "--output")
    runner.run_all()
    if rows := folder.chosen_rows():
        about = {name: getattr(study, name) for name in ("title", "reference", "published")}
        write_results(RunDir(output).results, rows, **about)
        print(writing.write_report([output], output / "report", writing.Options(records)))
    else:
        log.info("No method that the study shows has finished yet.")


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
