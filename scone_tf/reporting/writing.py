"""Makes every table and figure that the results allow, and writes them to a folder."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from scone_tf.data.store import ClassStore, list_sources, open_sources
from scone_tf.evaluation.tables import for_terminal
from scone_tf.reporting import (
    accuracy_tables,
    difficulty,
    episodes,
    film,
    folder,
    inputs,
    latex,
    leaderboard,
    markup,
    page,
    plotting,
    published,
    schemes,
    shots,
)
from scone_tf.reporting.comparison import Comparison
from scone_tf.reporting.items import Item, Table
from scone_tf.system import console, files
from scone_tf.system.console import log


@dataclasses.dataclass(frozen=True)
class Options:
    """`report`'s flags of the same names describe the fields."""

    records_root: Path | None = None
    reference: str | None = None
    published: str | None = None
    paired: bool = True
    difficulty: bool = False


def _items(
    comparison: Comparison, options: Options, stores: Mapping[str, ClassStore]
) -> Iterator[Item]:
    yield from accuracy_tables.accuracies(comparison)
    if options.published in leaderboard.BOARDS:
        yield leaderboard.table(options.published, comparison)
    elif options.published:
        yield published.table(options.published)
    yield from accuracy_tables.differences(comparison)
    yield from accuracy_tables.seeds(comparison)
    yield accuracy_tables.models(comparison)
    yield from accuracy_tables.validation(comparison)
    yield from shots.by_shot(comparison)
    yield from shots.by_shot_range(comparison)
    yield from shots.histograms(comparison, stores)
    yield from film.plots(comparison)
    if not (
        options.difficulty or any(each.training.get("sampling") for each in comparison.results)
    ):
        return
    yield from schemes.against_baseline(comparison)
    yield from schemes.tally(comparison)
    if models := difficulty.representatives(comparison):
        yield from difficulty.normality(models)
        yield from difficulty.correlations(models if comparison.paired else [])
        yield from difficulty.tracking(models)
        if store := stores.get(models[0].test.source):
            yield from episodes.extremes(models[0], store)
        else:
            log.info("With its records, the report would show an easy and a hard episode.")


def _contents(title: str, items: Sequence[Item], comparison: Comparison) -> dict[str, bytes]:
    """Each of the report's files, by its path in the report's folder.

    A table is copied alone into a paper, so every caption carries all of the caveats.
    """
    texts, pictures, contents = {}, {}, {}
    shown: list[Item] = []
    for item in items:
        caveats = "" if item.name == published.NAME else comparison.caveats.text
        if caveats:
            item = dataclasses.replace(item, note=f"{item.note} {caveats}")
        if isinstance(item, Table):
            # Programs read the CSV, so its labels have no marks, and it keeps its empty columns.
            with_caveats = item.with_column("Caveats", caveats) if caveats else item
            texts[f"tables/{item.name}.csv"] = markup.csv(with_caveats)
            if caveats:
                item = item.marked(comparison.marks())
            item = item.without_empty_columns()
            texts[f"tables/{item.name}.tex"] = latex.latex(item)
        else:
            pictures[item.name] = plotting.rendered(item.figure, "png")
            contents[f"figures/{item.name}.png"] = pictures[item.name]
            contents[f"figures/{item.name}.pdf"] = plotting.rendered(item.figure, "pdf")
        shown.append(item)
    texts["report.md"] = markup.markdown(title, shown)
    texts["report.html"] = page.page(title, shown, pictures)
    return contents | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def write_report(paths: Sequence[Path], output: Path, options: Options) -> str:
    """Returns the first table, for the terminal."""
    read = inputs.read(paths)
    suggested = read.about.get("reference")
    known = any(result.method == suggested for result in read.results)
    comparison = Comparison(
        read.results, options.reference or (suggested if known else None), options.paired
    )
    options = dataclasses.replace(
        options, published=options.published or read.about.get("published")
    )
    stores = {}
    if root := options.records_root:
        wanted = {test.source for test in comparison.tests}.intersection(list_sources(root))
        stores = open_sources(root, sorted(wanted))
    files.ensure_writable(output, "--output")
    with plotting.styled():
        items = list(_items(comparison, options, stores))
        contents = _contents(read.about.get("title", "Few-shot results"), items, comparison)
    folder.replace_report(output, contents)
    log.info(
        "The report is %s, with Markdown, LaTeX, CSV and figures beside it.", output / "report.html"
    )
    first = next(item for item in items if isinstance(item, Table)).marked(comparison.marks())
    return for_terminal(console.table(first.header, first.rows), comparison.caveats)
