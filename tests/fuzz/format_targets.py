"""Fuzz targets for ArrayRecord files and snappy streams. They work in memory."""

import contextlib
import os
import struct

import numpy as np
from format_support import BLOCK, chunk, chunks_and_footer, finished, sealed, snappy_parts
from support import frame

from torchrec_io import RecordError
from torchrec_io._util.spans import Spans
from torchrec_io.compression.pieces import PackedStream
from torchrec_io.formats import array_record as array_record_format, tfrecord
from torchrec_io.formats.container import BadFrameError, Scan
from torchrec_io.formats.registry import identify
from torchrec_io.formats.riegeli import Chunks, TransposedError, unpack
from torchrec_io.storage.files import MemorySource, read

LIMITS = {"TORCHREC_IO_MAX_RECORD_BYTES": "1e6", "TORCHREC_IO_MAX_INFLATED_BYTES": "1e6"}
LONGEST_INPUT = 1500  # longer ones reach no more code, and slow the runs down
MENDS, VERIFIES, IS_FILE, IS_FINISHED = 1, 2, 4, 8  # bits of an ArrayRecord input's first byte
RECORDS = [b"", b"a", b"abc" * 40, bytes(range(140)), b"hello " * 70]
CODECS = (b"\0", b"z", b"b", b"s")


@contextlib.contextmanager
def small_limits():
    """mock.patch.dict would set every variable again, which takes longer than a run."""
    unset = [name for name in LIMITS if name not in os.environ]
    os.environ.update({name: LIMITS[name] for name in unset})
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def _mended(body):
    """Chunk after chunk, with hashes that pass; and where the last starts."""
    out, last = b"", 0
    while len(rest := body[len(out) :]) >= 40:
        stored, _, kind_and_count, decoded = struct.unpack_from("<4Q", rest, 8)
        last = len(out)
        out += sealed(rest[40 : 40 + stored], chr(kind_and_count & 255), kind_and_count >> 8, decoded)
    return out, last


def _records(frames, chunks, verify, natively):
    """Of each chunk, or None."""
    out = np.empty(chunks.decoded.sum(), np.uint8)
    frames = frames._replace(data=bytearray(frames.data))
    records, problems = unpack(frames, chunks, out, verify=verify, natively=natively)
    strings = iter(records.strings())
    groups = [[next(strings) for _ in range(count)] for count in chunks.counts.tolist()]
    return [None if row in problems else group for row, group in enumerate(groups)]


def _compare_paths(frames, chunks, verify):
    with contextlib.suppress(TransposedError):
        assert _records(frames, chunks, verify, True) == _records(frames, chunks, verify, False)


def _lone_chunk(body, cut, verify):
    """Between two intact chunks, with a block header `cut` bytes into it."""
    count, decoded = int.from_bytes(body[25:32], "little"), int.from_bytes(body[32:40], "little")
    if 0 < count < 1000 and decoded < 1 << 20:
        frames = Spans.of([_NEIGHBOUR, body[:cut] + bytes(24) + body[cut:], _NEIGHBOUR])
        offsets = np.array([64, BLOCK - cut, 64])
        _compare_paths(frames, Chunks(offsets, np.array([1, count, 1]), np.array([120, decoded, 120])), verify)


def _whole_file(content, verify):
    layout = array_record_format.scan(MemorySource(content), Scan())
    firsts = np.flatnonzero(layout.chunks[:-1, 1] >> array_record_format.ROW_SHIFT == 0)
    edges = np.append(firsts, len(layout.offsets) - 1)[:6]
    offsets = layout.chunks[edges, 0]
    assert (np.diff(layout.chunks[:, 0]) >= 0).all()
    assert layout.chunks[-1, 0] <= len(content)
    chunks = Chunks(offsets[:-1], np.diff(edges), np.diff(layout.offsets[edges]))
    if len(firsts):
        _records(Spans(content[: offsets[-1]], offsets[:-1], np.diff(offsets)), chunks, verify, True)


def array_record(data):
    """The C path and the Python path must take the same chunks for intact, and find the same records in them."""
    choice, body = data[0] if data else 0, data[1:LONGEST_INPUT]
    mended, last = _mended(body)
    body, verify = mended if choice & MENDS else body, bool(choice & VERIFIES)
    if not choice & IS_FILE:
        return _lone_chunk(body, (choice >> 3) * 3, verify)
    signature = array_record_format.SIGNATURE
    with small_limits(), contextlib.suppress(RecordError):
        _whole_file(finished(body, len(signature) + last) if choice & IS_FINISHED else signature + body, verify)


def snappy(data):
    """With a set first bit, the input is a stream that is framed soundly, and must come back as it was."""
    choice, content = data[0] if data else 0, data[1:LONGEST_INPUT]
    stream = content if choice & 1 else None
    if stream is not None:
        framing = ("tensorflow", "hadoop", "hadoop-long")[choice // 2 % 3]
        content = b"".join(snappy_parts(stream, framing, max(choice, len(stream) // 8)))
    source = MemorySource(content)
    with small_limits(), contextlib.suppress(RecordError):
        identify(source, "tfrecord", "snappy")
        layout = tfrecord.scan(source, "snappy", Scan())
        decoded = read(PackedStream(source, layout.pieces))
        assert len(decoded) == layout.offsets[-1]
        assert (np.diff(layout.offsets) >= 0).all()
        assert stream is None or decoded == stream
        for start, stop in zip(layout.offsets[:20].tolist(), layout.offsets[1:20].tolist(), strict=False):
            with contextlib.suppress(BadFrameError):
                tfrecord.payload(memoryview(decoded)[start:stop], True, 0)


def _array_record_seeds():
    for codec in CODECS:
        for place, records in enumerate([RECORDS[3:4], RECORDS[4:], RECORDS]):
            yield from (bytes([choice | place * 88]) + chunk(records, codec) for choice in (0, MENDS | VERIFIES))
        body = chunks_and_footer([RECORDS[:3], RECORDS[4:]], codec)[0]
        yield from (bytes([IS_FILE | MENDS | choice]) + body for choice in (VERIFIES, IS_FINISHED))


def _snappy_seeds():
    stream = b"".join(map(frame, RECORDS))
    yield from (bytes([choice]) + stream for choice in (101, 103, 105))
    for framing in ("tensorflow", "hadoop", "hadoop-long"):
        yield from (b"\0" + b"".join(snappy_parts(stream, framing, size)) for size in (130, 1000))


_NEIGHBOUR = chunk(RECORDS[2:3], b"z")
TARGETS = {target.__name__: target for target in (array_record, snappy)}
SEEDS = {"array_record": list(_array_record_seeds()), "snappy": list(_snappy_seeds())}
