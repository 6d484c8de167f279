"""What all commands share: flag parsing, help and exit statuses."""

import errno
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from scone_tf.core.errors import InputError, WorkerLost
from scone_tf.system import console, files, interrupts

Main = Callable[[flags.FlagValues, list[str]], None]
_BROKEN_PIPE_STATUS = 141  # 128 + SIGPIPE, which Windows lacks.
_NAMING_DATA = (
    "support", "query", "classifier", "sources", "train_sources", "valid_sources", "test_sources",
    "table", "answers",
)  # fmt: skip


def define_records_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "records_root_dir", None,
        "The folder that holds one folder of records for each source. The default is $RECORDS.",
        flag_values=values,
    )  # fmt: skip


def records_root(values: flags.FlagValues) -> Path | None:
    root = values.records_root_dir or os.environ.get("RECORDS")
    return files.user_path(root, "--records_root_dir") if root else None


def require_records_root(values: flags.FlagValues) -> Path:
    root = records_root(values)
    if root is None:
        raise InputError("No folder of records was given. Pass --records_root_dir or set $RECORDS.")
    return root


def require(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise InputError(f"--{name} is required. {describe(values[name])}")


def refuse_arguments(arguments: Sequence[str]) -> None:
    if arguments:
        raise InputError(f"Unexpected argument {arguments[0]!r}. Write flags as --name=value.")


def _refuse_repeats(values: flags.FlagValues) -> None:
    """Of a repeated flag only the last counts, which for these would silently drop data."""
    for name in _NAMING_DATA:
        if name not in values or isinstance(values[name], flags.MultiFlag):
            continue
        if values[name].present > 1:
            how = ", with commas between the names" if name.endswith("sources") else ""
            raise InputError(f"--{name} is given more than once. Give it once{how}.")


def describe(flag: flags.Flag) -> str:
    """A flag's help, with absl's notes on choices and repeats as sentences, and its default."""
    text = flag.help.removesuffix(";\n    repeat this option to specify a list of values")
    if choices := getattr(flag.parser, "enum_values", None):
        text = text.removeprefix(f"<{'|'.join(choices)}>: ")
        text += f" Choose from: {', '.join(choices)}."
    if isinstance(flag, flags.MultiFlag):
        text += " You can repeat this flag."
    if flag.default is True:
        text += " It is on by default."
    elif flag.default not in (None, [], False):
        text += f" The default is {flag.default}."
    return text


def _help(usage: str, values: flags.FlagValues) -> str:
    lines = [usage.strip(), "", "Flags:"]
    for name in values:
        lines += [f"  --{name}", flags.text_wrap(describe(values[name]), 96, indent=" " * 6)]
    return "\n".join(lines)


def run(
    main: Main,
    define_flags: Callable[[flags.FlagValues], None],
    usage: str,
    argv: Sequence[str] | None = None,
) -> int:
    """Runs a command, and returns its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A table that is piped or redirected is UTF-8, whatever the system's code page.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    values = flags.FlagValues()  # Not absl's global set, which commands would have to share.
    values.set_gnu_getopt(True)
    define_flags(values)
    console.show_logs()
    try:
        with interrupts.handled():
            if {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
                print(_help(usage, values))
            else:
                arguments = values(["", *argv])[1:]
                _refuse_repeats(values)
                main(values, arguments)
            sys.stdout.flush()
    except flags.Error as error:
        console.log.error("Error: %s\nRun with --help to see the flags.", error)
        return 2
    except InputError as error:
        console.log.error("Error: %s", error)
        return 2
    except WorkerLost as error:
        console.log.error("Error: %s", error)
        os._exit(1)  # An orderly exit would wait for the lost worker again.
    except interrupts.Interrupted as stop:
        console.log.error("Stopped by %s.", signal.Signals(stop.number).name)
        return 128 + stop.number
    except BrokenPipeError:  # The reader of our output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE_STATUS
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        if os.name == "nt" and isinstance(error, PermissionError):
            remedy = "Close it in other programs, such as a spreadsheet"
        console.log.error(
            "Error: %s: %s. %s, then run the same command again. Saved work is intact.",
            error.filename or "A file", error.strerror or error, remedy,
        )  # fmt: skip
        return 2
    return 0
