"""Seeded damage to valid samples, for the tests of FLAME's decoders."""

import base64
import json

import numpy as np
import safetensors.numpy

ODD_VALUES = [None, True, -1, 0, 0.5, 10**12, 1e308, -1e308, "", "x", [], [[]], {}, [0] * 7, ["x"]]
NESTED = b"[" * 100_000


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damage_bytes(rng, data):
    at = int(rng.integers(len(data) + 1))
    odd = pick(rng, [b"", b"\0", b"\xff" * 8, b"-", b"9" * 30, b"nan", b"e400", b" ", b"\n"])
    return pick(
        rng,
        [
            data[:at],
            data[:at] + odd + data[at + int(rng.integers(9)) :],
            data[:at]
            + bytes(byte ^ 1 << int(rng.integers(8)) for byte in data[at : at + 1])
            + data[at + 1 :],
            data[:at] + data[at // 2 :],
        ],
    )


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])


def damage_json(rng, text):
    """Valid JSON still, with one value changed or taken out."""
    document = json.loads(text)
    if places := list(_places(document)):
        parent, key = pick(rng, places)
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = pick(rng, ODD_VALUES)
    return json.dumps(document).encode()


def damage_arrays(rng, data):
    """A valid safetensors file still, with one array changed or taken out."""
    arrays = dict(sorted(safetensors.numpy.load(data).items()))
    if arrays:
        old = arrays.pop(name := pick(rng, list(arrays)))
        changes = [
            lambda: None,
            lambda: old.ravel()[:-1],
            lambda: old[None],
            lambda: np.zeros((), old.dtype),
            lambda: np.zeros((0, 10**9), old.dtype),
            lambda: old.astype(pick(rng, [bool, np.int64, np.float16, np.complex64])),
            lambda: np.full(old.shape, pick(rng, [np.nan, np.inf, 3e38]), np.float32),
        ]
        with np.errstate(all="ignore"):
            if (new := pick(rng, changes)()) is not None:
                arrays[name] = new.copy()
    return safetensors.numpy.save(arrays)


def damage_pem(rng, data):
    """Valid PEM still, around damaged content."""
    first, *body, last = data.splitlines(keepends=True)
    return first + base64.encodebytes(damage_bytes(rng, base64.b64decode(b"".join(body)))) + last
