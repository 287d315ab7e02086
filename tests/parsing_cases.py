"""Random Examples in every legal encoding, for comparing the two parsers."""

import numpy as np
from support import field, varint

from torchrec_io._util.spans import Spans
from torchrec_io.features.parsing import Field
from torchrec_io.payloads.stored import Key, Kind

KEYS = {"a": Kind.INT64, "b": Kind.FLOAT, "": Kind.BYTES, "a/long/name": Kind.INT64, "12345678": Kind.FLOAT}
UNKNOWN_FIELDS = [b"\x20\x05", b"\x2a\x01x", b"\x35abcd", b"\x39abcdefgh"]


def _list(rng, kind):
    count = rng.choice([0, 1, 1, 1, 2, 70])
    if kind == Kind.BYTES:
        return b"".join(field(1, rng.randbytes(rng.randrange(4))) for _ in range(count))
    values = [
        rng.randbytes(4) if kind == Kind.FLOAT else varint(rng.getrandbits(rng.randrange(1, 65))) for _ in range(count)
    ]
    if rng.random() < 0.8:
        return field(1, b"".join(values))
    return b"".join((b"\x0d" if kind == Kind.FLOAT else b"\x08") + value for value in values) + rng.choice(
        UNKNOWN_FIELDS
    )


def _feature(rng, kind):
    return b"".join(field(kind, _list(rng, kind)) for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 2])))


def _entries(rng, sequence):
    entries = []
    for name in rng.choices(list(KEYS), k=rng.randrange(7)):
        steps = [field(1, _feature(rng, KEYS[name])) for _ in range(rng.randrange(3))]
        parts = [field(1, name.encode()), field(2, b"".join(steps) if sequence else _feature(rng, KEYS[name]))]
        if rng.random() < 0.1:
            parts = rng.sample([*parts, rng.choice(UNKNOWN_FIELDS)], 3)
        entries.append(field(1, b"".join(parts)))
    return b"".join(entries)


def random_payload(rng):
    return b"".join(field(number, _entries(rng, number == 2)) for number in rng.choice([[1], [1], [1, 2], [2, 1, 1]]))


def random_requests(rng):
    requests = []
    for name in rng.choices(list(KEYS), k=rng.randrange(1, 4)):
        sequence = rng.random() < 0.25
        requests.append(Field(Key(name, sequence), KEYS[name], -1 if sequence else rng.choice([-1, -1, 1])))
    return requests


def mutated(rng, data):
    at = rng.randrange(len(data) + 1)
    head, tail = data[:at], data[at:]
    return rng.choice(
        [head, head + tail[1:], head + rng.randbytes(1) + tail, *[head + rng.randbytes(1) + tail[1:]] * 4]
    )


def outcome(columns):
    def plain(part):
        return part.strings() if isinstance(part, Spans) else part.tobytes() if isinstance(part, np.ndarray) else part

    return [list(map(plain, column)) for column in columns]
