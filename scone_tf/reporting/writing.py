"""Makes every table and figure that the results allow, and writes them to a folder."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from scone_tf.data.store import ClassStore, list_sources, open_sources
from scone_tf.reporting import (
    accuracy_tables,
    difficulty,
    episodes,
    film,
    inputs,
    markup,
    page,
    plotting,
    published,
    schemes,
    shots,
)
from scone_tf.reporting.comparison import Comparison
from scone_tf.reporting.items import Item, Plot, Table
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
    if options.published:
        yield published.table(options.published)
    yield from accuracy_tables.differences(comparison)
    yield from accuracy_tables.seeds(comparison)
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


def _write(output: Path, title: str, items: Sequence[Item]) -> None:
    pictures = {}
    for item in items:
        folder = output / ("figures" if isinstance(item, Plot) else "tables")
        folder.mkdir(exist_ok=True)
        if isinstance(item, Table):
            files.write_text(folder / f"{item.name}.csv", markup.csv(item))
            files.write_text(folder / f"{item.name}.tex", markup.latex(item))
            continue
        pictures[item.name] = plotting.rendered(item.figure, "png")
        for kind, data in (
            ("png", pictures[item.name]),
            ("pdf", plotting.rendered(item.figure, "pdf")),
        ):
            with files.atomic_write(folder / f"{item.name}.{kind}") as file:
                file.write(data)
    files.write_text(output / "report.md", markup.markdown(title, items))
    files.write_text(output / "report.html", page.page(title, items, pictures))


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
        _write(output, read.about.get("title", "Few-shot results"), items)
    log.info(
        "The report is %s, with Markdown, LaTeX, CSV and figures beside it.", output / "report.html"
    )
    first = next(item for item in items if isinstance(item, Table))
    return f"Accuracy in percent, with 95% intervals\n{console.table(first.header, first.rows)}"
