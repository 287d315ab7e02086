"""The C path against the Python path, on valid and on damaged input."""

import random

import crc32c
import numpy as np
import pytest
from parsing_cases import mutated, outcome, random_payload, random_requests
from support import KINDS, python_path, write

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io._util.spans import Spans
from torchrec_io.features.parsing import Parser, RowError, parse_in_python
from torchrec_io.order.permutation import permute
from torchrec_io.records.payloads import Payloads

pytestmark = pytest.mark.usefixtures("needs_c")


@pytest.mark.parametrize("portable", [False, True])
def test_crc32c(portable):
    data = random.Random(0).randbytes(5000)
    sizes = np.array([*range(1300), 4000])
    starts, found = sizes % 17, np.empty(len(sizes), np.uint32)
    _native.records.checksums(data, starts, sizes, found, portable)
    assert found.tolist() == [
        crc32c.crc32c(data[start : start + size]) for start, size in zip(starts, sizes, strict=True)
    ]


@pytest.mark.parametrize("damaged", [False, True])
def test_whatever_c_parses_python_parses_the_same(damaged):
    rng, accepted = random.Random(damaged), 0
    for _ in range(3000):
        strings = [random_payload(rng) for _ in range(rng.randrange(1, 4))]
        strings = [mutated(rng, string) for string in strings] if damaged else strings
        payloads = Payloads(Spans.of(strings), np.arange(len(strings)), np.zeros(len(strings), np.uint8), {})
        requests = random_requests(rng)
        if (columns := Parser(requests).parse_natively(payloads)) is not None:
            accepted += 1
            assert outcome(columns) == outcome(parse_in_python(payloads, requests)), (strings, requests)
        elif not damaged:  # C may decline, but valid data must not lose the fast path
            with pytest.raises(RowError):
                parse_in_python(payloads, requests)
    assert accepted > 300


def read_all(path, index_dir):
    try:
        stream = rio.IterableRecordDataset(path, bytes, index_dir=index_dir, on_error="skip", remainder="exact")
        return list(stream), stream.skipped
    except rio.RecordError as error:
        return str(error)


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_files_read_alike(tmp_path, kind):
    rng = random.Random(kind)
    clean = write(tmp_path / "clean", [rng.randbytes(rng.randrange(40)) for _ in range(12)], **KINDS[kind]).read_bytes()
    for case in range(40):
        path = tmp_path / f"case{case}"
        path.write_bytes(mutated(rng, clean))
        with python_path():
            reference = read_all(path, tmp_path / "python")
        assert read_all(path, tmp_path / "c") == reference


@pytest.mark.parametrize("size", [1025, 4097, 10**6 + 3, 2**40 + 1])
def test_permutations_agree(size):
    positions = np.random.default_rng(0).integers(0, size, 5000)
    with python_path():
        reference = permute(positions, size, 2**64 - 5)
    assert permute(positions, size, 2**64 - 5).tolist() == reference.tolist()


def test_columns_are_written_alike(tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "wide": rng.integers(-(2**63), 2**63, (200, 30)) >> rng.integers(0, 64, (200, 30)),
        "f": rng.random(200, np.float32),
        "none": np.zeros((200, 0), np.int64),
        "text": ["é" * size for size in range(200)],
    }

    def written(name):
        with rio.RecordWriter(tmp_path / name) as writer:
            writer.write_columns(columns)
        return (tmp_path / name).read_bytes()

    with python_path():
        reference = written("python")
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert written("c") == reference == write(tmp_path / "rows", rows).read_bytes()


def test_bindings_refuse_spans_outside_their_buffer():
    for start, size in ((-1, 1), (0, 5), (2**62, 2**62)):
        with pytest.raises(ValueError):
            _native.records.checksums(b"1234", np.array([start]), np.array([size]), np.empty(1, np.uint32))
