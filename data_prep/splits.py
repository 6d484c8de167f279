"""Divides classes into train, valid and test, as Meta-Dataset does."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.data import official
from scone_tf.data.spec import SPLITS
from scone_tf.system import console, files
from scone_tf.system.console import log

from .plan import Options

_SEED = 22
_SHARES = (64, 16, 20)
_LEAST_WAY = 5


def draw(names: Sequence[str], sizes: Sequence[int]) -> list[list[str]]:
    """Upstream's draw. It needs NumPy's legacy generator, whose stream never changes."""
    rng = np.random.RandomState(_SEED)
    seen = rng.choice(len(names), sizes[0] + sizes[1], replace=False)
    train = rng.choice(seen, sizes[0], replace=False) if len(seen) else seen
    valid, test = np.setdiff1d(seen, train), np.setdiff1d(np.arange(len(names)), seen)
    return [[names[position] for position in split] for split in (train, valid, test)]


def apportion(total: int, shares: Sequence[int], least: int = 0) -> list[int]:
    """Divides `total` in proportion, giving `least` to each share above 0 if there is enough."""
    takers = [position for position, share in enumerate(shares) if share]
    start = least if total >= least * len(takers) else 0
    sizes = [start if share else 0 for share in shares]
    for _ in range(total - sum(sizes)):
        sizes[max(takers, key=lambda i: total * shares[i] - sizes[i] * sum(shares))] += 1
    return sizes


def listed(
    options: Options, source: str, names: Sequence[str], binding: bool = False
) -> list[list[str]] | None:
    """The splits of `<source>_splits.json` in --splits_root, if it names each class once.

    Args:
        binding: Refuse a list that does not fit, or that names further classes. Upstream's lists
            may meet a partial copy.
    """
    path = options.splits_root / f"{source}_splits.json" if options.splits_root else None
    if path is None or not path.exists():
        return None
    content = files.read_json(path)
    # An editor and a file system can spell an accent in different ways.
    spellings = {
        unicodedata.normalize(form, name): name for name in names for form in ("NFC", "NFD")
    }
    spellings |= {name: name for name in names}
    with files.fields_of(path):
        splits = [[spellings.get(name, name) for name in content[split]] for split in SPLITS]
    if not binding:
        splits = only(splits, names)
    given, found = Counter(name for split in splits for name in split), Counter(names)
    if given == found:
        log.info("Using the splits in %s.", path)
        return splits
    odd = console.some(list(map(repr, (given - found) + (found - given))))
    problem = f"{path} does not name each class that was found exactly once: see {odd}."
    if binding:
        raise InputError(f"{problem} Correct the list, or leave --splits_root out.")
    log.warning("%s Ignoring it.", problem)
    return None


def only(splits: Sequence[Sequence[str]], names: Sequence[str]) -> list[list[str]]:
    """The splits without the classes that `names` lacks."""
    present = set(names)
    return [[name for name in split if name in present] for split in splits]


def numbered(names: Sequence[str], first: int, count: int) -> list[str]:
    """All classes of a source whose names start with a number. Absent ones are bare numbers."""
    by_number = {name.partition(".")[0].lstrip("0") or "0": name for name in names}
    return [by_number.get(str(number), str(number)) for number in range(first, first + count)]


def of_benchmark(
    options: Options, names: Sequence[str], complete: Sequence[str] = ()
) -> list[list[str]]:
    """Puts each class into its official split. Classes of unknown places are split in proportion.

    Args:
        complete: All of the benchmark's classes in order, of which `names` may be a part.
    """
    counts = official.COUNTS[options.source].classes
    every = complete if set(names) <= set(complete) else names
    drawn = only(draw(every, apportion(len(every), counts, least=1)), names)
    given = listed(options, options.source, names)
    if given and given != drawn and len(every) == sum(counts):
        log.warning("Those are not the benchmark's splits, so results will not be comparable.")
    return given or drawn


def of_own_classes(options: Options, names: Sequence[str]) -> list[list[str]]:
    """Splits of the sizes that the user chose. Splits without a size share the other classes."""
    wanted, total = options.split_sizes, len(names)
    if all(size is None for size in wanted):
        if splits := listed(options, options.name, names, binding=True):
            return splits
        if total < len(SPLITS) * _LEAST_WAY:
            log.info(
                "All %d classes go to the test split, since three splits of %d-way episodes need "
                "%d. To train on some, set --train_classes, --valid_classes and --test_classes.",
                total, _LEAST_WAY, len(SPLITS) * _LEAST_WAY,
            )  # fmt: skip
            return draw(names, (0, 0, total))
    rest = total - sum(size or 0 for size in wanted)
    if rest < 0 or (rest and None not in wanted):
        raise InputError(
            f"--train_classes, --valid_classes and --test_classes add up to {total - rest}, but "
            f"there are {total} classes. Change them, or leave one out to give it the rest."
        )
    shares = [share if size is None else 0 for share, size in zip(_SHARES, wanted, strict=True)]
    extra = apportion(rest, shares, _LEAST_WAY)
    return draw(names, [(size or 0) + more for size, more in zip(wanted, extra, strict=True)])
