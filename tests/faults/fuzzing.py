"""Seeded ways to spoil a file, and the check that a reader copes with each."""

import copy
import json
import random

from scone_tf.core.errors import InputError

ODD_VALUES = [
    None, True, False, -1, 0, 1, 3, 0.5, 2**31, 10**9, 10**30, 1e308, float("nan"), "", "x", "7",
    "\0", "\ud800", "../x", [], [1], [[]], ["x"], {}, {"kind": "Conv4"}, {"0": 1},
]  # fmt: skip
_SPLICES = [b"\0", b"\n", b"\r", b'"', b",", b"-", b"9" * 30, b"[" * 5000, b"\xff\xfe", b"\xe9"]


def spoilt_bytes(data, count):
    """Flips, cuts, repeats and splices."""
    rng = random.Random(0)
    for _ in range(count):
        start = rng.randrange(len(data))
        stop = min(start + rng.choice([1, 1, 8, 40]), len(data))
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[start:stop])
        middle = rng.choice([flipped, flipped, b"", data[start:stop] * 2, rng.choice(_SPLICES)])
        yield data[:start] + middle + (data[stop:] if rng.random() < 0.9 else b"")


def _places(value, above=()):
    if isinstance(value, dict | list):
        for key in list(value)[:30] if isinstance(value, dict) else range(min(len(value), 2)):
            yield (*above, key)
            yield from _places(value[key], (*above, key))


def spoilt_values(content, per_place):
    """For every place in a JSON value: copies without it, and with odd values there."""
    rng = random.Random(0)
    for *above, last in _places(content):
        for odd in (..., *rng.sample(ODD_VALUES, per_place)):
            holder = spoilt = copy.deepcopy(content)
            for key in above:
                holder = holder[key]
            if odd is ...:
                del holder[last]
            else:
                holder[last] = odd
            yield spoilt


def spoilt_json(content, per_place, byte_count):
    yield from (json.dumps(each).encode() for each in spoilt_values(content, per_place))
    yield from spoilt_bytes(json.dumps(content).encode(), byte_count)


def outcomes(path, versions, read, named=None):
    """Yields (version, result) where `read` takes a version. A refusal must name the file."""
    refused = 0
    for version in versions:
        if isinstance(version, bytes):
            path.write_bytes(version)
        else:
            version()
        try:
            result = read()
        except InputError as error:
            assert (named or path.name) in str(error)
            refused += 1
        else:
            yield version, result
    assert refused
