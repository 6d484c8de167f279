"""A Sphinx extension that writes the reference where a page says `<!-- generated: KIND -->`."""

import inspect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import docstring_parser
from absl import flags
from sphinx.application import Sphinx

import scone_tf
from scone_tf import __main__ as scone
from scone_tf import backbones, config, data, extending, heads, layers, learners
from scone_tf.config import loading
from scone_tf.core import parts
from scone_tf.labelling.prediction import Prediction
from scone_tf.labelling.report import Report
from scone_tf.system import cli

# Only these members are public. Keras's own, such as `fit` and `build`, are in its manual.
_MEMBERS = {
    "Head": ["create_weights", "new_weight", "adapt", "classify"],
    "EpisodicLearner": ["attach", "adapt_encoder", "embed", "adapt", "classify"],
    "Film": ["call"],
    "ShotConditioning": ["call"],
    "LogShotConditioning": ["call"],
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([re.sub(r"[|<*]", r"\\\g<0>", " ".join(c.split())) for c in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _autodoc(module: str, value: object, name: str) -> str:
    kind = "autoclass" if inspect.isclass(value) else "autofunction"
    lines = [f".. {kind}:: {module}.{name}"]
    if name == "FewShotClassifier":
        # scikit-learn adds these, and their docstrings are not in our Markdown.
        added = [member for member in vars(value) if re.fullmatch(r"set_\w+_request", member)]
        lines += ["   :members:", f"   :exclude-members: {', '.join(added)}"]
    lines += [f"\n   .. automethod:: {method}" for method in _MEMBERS.get(name, ())]
    return "\n".join(["```{eval-rst}", *lines, "```"])


def _python() -> Iterator[str]:
    seen = set()
    for module in (scone_tf, layers, learners, heads, backbones, data, extending):
        yield from (f"## {module.__name__}", str(inspect.getdoc(module)))
        for name in module.__all__:
            if (value := getattr(module, name)) not in seen:
                seen.add(value)
                yield _autodoc(module.__name__, value, name)
    yield "## Results of a classifier"
    yield "`FewShotClassifier.stream` and `report_` return these. You need not import them."
    for result in (Prediction, Report):
        yield _autodoc(result.__module__, result, result.__name__)


def _commands() -> Iterator[str]:
    for name in scone.COMMANDS:
        command, values = scone.command_module(name), flags.FlagValues()
        command.define_flags(values)
        summary, _, usage = str(command.__doc__).partition("\n\n")
        yield from (f"## scone {name}", summary, f"```text\n{usage.strip(chr(10))}\n```")
        rows = [[f"`--{flag}`", cli.describe(values[flag])] for flag in values]
        yield _table(["Flag", "Meaning"], rows)


def _settings(cls: type) -> Iterator[list[str]]:
    """A setting's default and description come from the nearest class that gives them."""
    defaults, meanings = {}, {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("scone_tf.")]):
        defaults |= {n: p.default for n, p in inspect.signature(base.__init__).parameters.items()}
        described = docstring_parser.parse(base.__doc__, docstring_parser.DocstringStyle.GOOGLE)
        meanings |= {each.arg_name: each.description or "" for each in described.params}
    for name in parts.setting_names(cls):
        default = defaults[name]
        shown = "" if default is inspect.Parameter.empty else f"`{default!r}`"
        if len(shown) > 40 or "<" in shown:  # Another part, which has a section of its own.
            shown = ""
        yield [f"`{name}`", shown, meanings.get(name, "")]


def _first_comment(path: Path) -> str:
    lines = itertools.takewhile(
        lambda line: line.startswith("#") and "python -m" not in line, path.read_text().splitlines()
    )
    return " ".join(line.lstrip("# ") for line in lines)


def _gin() -> Iterator[str]:
    groups: dict[str, list[type]] = {"The run": list(loading.SETTINGS)}
    for cls in sorted(
        parts.REGISTRY.values(), key=lambda cls: (cls.__module__.split(".")[1], cls.__name__)
    ):
        groups.setdefault(cls.__module__.split(".")[1].capitalize(), []).append(cls)
    for title, classes in groups.items():
        yield f"## {title}"
        for cls in classes:
            yield from (f"### {cls.__name__}", str(cls.__doc__).splitlines()[0])
            if rows := list(_settings(cls)):
                yield _table(["Setting", "Default", "Meaning"], rows)
    folder = config.config_folder()
    for title, pattern in (("Recipes", "*.gin"), ("Parts", "parts/**/*.gin")):
        paths = sorted(folder.glob(pattern))
        rows = [[f"`gin/{path.relative_to(folder)}`", _first_comment(path)] for path in paths]
        yield from (f"## {title}", _table(["File", "Purpose"], rows))


def _fill(app: Sphinx, page: str, source: list[str]) -> None:
    writers = {"python": _python, "commands": _commands, "gin": _gin}
    source[0] = re.sub(
        r"<!-- generated: (\w+) -->", lambda found: "\n\n".join(writers[found[1]]()), source[0]
    )


def setup(app: Sphinx) -> None:
    app.connect("source-read", _fill)
