"""What is fuzzed. Each target takes any bytes, and may raise nothing but the errors that it catches."""

import contextlib
import io
import itertools
import json
import random
import shutil
import struct
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
from fuzz import format_targets
from image_support import every_operation, recipe_of, rendering_of
from parsing_cases import outcome, random_payload, random_requests
from torchvision.transforms import v2

from torchrec_io import RecordError, RecordWriter, _native
from torchrec_io._util.spans import Spans
from torchrec_io.compression.pieces import BadPieceError, PackedStream
from torchrec_io.features.parsing import DirectRead, Field, Parser, parse_in_python
from torchrec_io.formats.container import BadFrameError, Scan
from torchrec_io.formats.registry import CONTAINERS, identify
from torchrec_io.images.decoding import ImageMaker
from torchrec_io.images.recipe import ImagePlan
from torchrec_io.order.shares import GlobalShare, Order, Placement
from torchrec_io.order.state import Cursor, SourceIdentity, load_order, load_state, save_state
from torchrec_io.payloads.messages import BadPayloadError
from torchrec_io.payloads.stored import Key, Kind, stored_features
from torchrec_io.payloads.tensor_proto import decode_tensor, encode_tensor
from torchrec_io.records.index.array_file import BadIndexError, CheckedArray, parse_array_file
from torchrec_io.records.index.shard_index import ShardIndex
from torchrec_io.records.payloads import Payloads
from torchrec_io.records.reads import read_payloads
from torchrec_io.records.shard_records import ShardRecords
from torchrec_io.records.shard_set import ShardSet
from torchrec_io.storage.files import MemorySource, read

FORMATS = [("tfrecord", None), ("tfrecord", "gzip"), ("tfrecord", "zlib"), ("mxnet", None)]
FORMATS += [("chunked", compression) for compression in (None, "snappy", "gzip")]
RECORDS = [{"a": number, "text": b"\x0a\x23\xd7\xce" * number} for number in range(4)]
RECIPES = [recipe_of(v2.RandomResizedCrop(side)) for side in (1, 9, 40, 130)] + [recipe_of(every_operation("tensor"))]
ORDER, IDENTITY = Order(5000, 1, True, "pad"), SourceIdentity("data", False, False, False, {"records": ["digest"]})


@contextlib.contextmanager
def folder():
    path = Path(tempfile.mkdtemp(dir="/dev/shm" if Path("/dev/shm").is_dir() else None))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield path
    finally:
        shutil.rmtree(path)


def written(format, compression):
    """A small shard and its index."""
    with folder() as path:
        with RecordWriter(path / "a", format=format, compression=compression, index_dir=path / "cache") as writer:
            for record in RECORDS:
                writer.write(record)
        return (path / "a").read_bytes(), next((path / "cache").glob("*.rioidx")).read_bytes()


SHARDS = [written(*pair) for pair in FORMATS]


def read_all(path, **options):
    shards = ShardSet.open(path / "a", index_dir=path / "cache", allow_damage=True, hide_bookkeeping=True, **options)
    numbers = np.arange(min(shards.num_records, 50))
    Parser([Field(Key("a"), Kind.INT64, 1)]).read_and_parse(
        [DirectRead(ShardRecords(shards), numbers, np.arange(len(numbers)))], len(numbers)
    )
    return read_payloads(shards, numbers).intact().spans.strings()


def goes_through_files(data):
    """Files and the cache folder cost thirty times as much, so only some inputs take that way too."""
    return zlib.crc32(data) % 64 == 0


def read_in_memory(shard, container, layout, verify):
    """The first intact payloads. The C path may decline a frame, but must never read it otherwise."""
    stream = MemorySource(shard)
    stream = stream if layout.pieces is None else PackedStream(stream, layout.pieces)
    payloads = []
    for number, (start, stop) in enumerate(itertools.pairwise(layout.offsets[:6].tolist())):
        checksums = np.zeros(0, np.uint32) if layout.checksums is None else layout.checksums[number : number + 1].copy()
        try:
            frame = bytes(read(stream, start, min(stop - start, 1 << 20)))
        except BadPieceError:
            continue
        starts, sizes = np.zeros((2, 1), np.int64)
        framings = bytes([container.FRAMING])
        declined = _native.records.unframe(*Spans.of([frame]), framings, checksums, verify, starts, sizes)
        try:
            payloads.append(bytes(container.payload(memoryview(frame), verify, int(checksums.sum()))))
        except BadFrameError:
            assert declined
        else:
            assert declined or frame[starts[0] :][: sizes[0]] == payloads[-1]
    return payloads


def wire(data):
    choice, payload = data[0] if data else 0, data[1:]
    content = choice % 4 if choice > 200 else 0
    requests = random_requests(random.Random(choice))
    if content:
        requests = [Field(Key(("label", "features")[choice // 4 % 2]), (Kind.FLOAT, Kind.INT64)[choice // 8 % 2])]
    payloads = Payloads(Spans.of([payload] * 2), np.arange(2), np.full(2, content, np.uint8), {})
    if (columns := Parser(requests).parse_natively(payloads)) is not None:
        assert outcome(columns) == outcome(parse_in_python(payloads, requests))
    for parse in (lambda: dict(stored_features(payload, content)), lambda: decode_tensor(payload)):
        with contextlib.suppress(BadPayloadError, RecordError):
            parse()


def framing(data):
    """A set first bit mends a chunk's checksum, which would otherwise keep the fuzzer out of its body."""
    choice, shard = data[0] if data else 0, data[1:]
    if choice & 1 and shard.startswith(b"\x04\x03\x02\x01") and len(shard) >= 20:
        shard = (
            shard[:4]
            + struct.pack("<I", zlib.crc32(shard[20:]))
            + shard[8:12]
            + struct.pack("<I", len(shard) - 20)
            + shard[16:]
        )
    format, verify = ("auto", "tfrecord", "mxnet", "chunked")[choice // 2 % 4], bool(choice & 8)
    with contextlib.suppress(RecordError):
        found, compression = identify(MemorySource(shard), format, "auto")
        if container := CONTAINERS.get(found):
            read_in_memory(shard, container, container.scan(MemorySource(shard), compression, Scan()), verify)
    if goes_through_files(data):
        with folder() as path, contextlib.suppress(RecordError):
            (path / "a").write_bytes(shard)
            read_all(path, format=format, verify=verify)


@contextlib.contextmanager
def unchecked_arrays():
    check, CheckedArray._check = CheckedArray._check, lambda *_: None
    try:
        yield
    finally:
        CheckedArray._check = check


def index(data):
    """With its checksums made to pass, a wrong index may lose records. It must not make any up."""
    number, content = (data[0] if data else 0) % len(SHARDS), data[1:]
    header = content[max(content.rfind(b'{"facts"'), 0) :]
    content += struct.pack("<QII8s", len(header), zlib.crc32(header), 1, b"RIOINDEX")
    with unchecked_arrays():
        with contextlib.suppress(BadIndexError):
            stored = ShardIndex(*parse_array_file(bytearray(content)))
            if stored.facts.size == len(SHARDS[number][0]) and stored.facts.format in CONTAINERS:
                container = CONTAINERS[stored.facts.format]
                assert set(read_in_memory(SHARDS[number][0], container, stored.layout(), True)) <= PAYLOADS
        if goes_through_files(data):
            with folder() as path, contextlib.suppress(RecordError):
                (path / "a").write_bytes(SHARDS[number][0])
                (path / ".a.rioidx").write_bytes(content)
                (path / "a.idx").write_bytes(data[1:60]) if len(data) % 4 == 0 else None
                assert set(read_all(path)) <= PAYLOADS


def _cursor_of(state, epoch, history):
    [saved] = state["sources"]
    return Cursor(epoch, history, (load_order(saved, ORDER, IDENTITY),))


def state(data):
    try:
        cursor = load_state(json.loads(data), _cursor_of, 4)
    except (RecordError, json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        return
    share = cursor.orders[0].share(cursor.epoch, cursor.history, Placement(1, 3))
    if isinstance(share, GlobalShare):
        indexes = share.slots(np.arange(share.length))[0]
    else:
        indexes = np.concatenate(
            [np.zeros(0, int), *(window.indexes for _, window in zip(range(5), share.windows(), strict=False))]
        )
    assert ((indexes >= 0) & (indexes < ORDER.size)).all()


def jpeg(data):
    choice, image = data[0] if data else 0, Spans.of([data[1:]])
    recipe = RECIPES[choice % len(RECIPES)]
    ImageMaker("RGB", ImagePlan((recipe,))).decode(image, np.array([choice], np.uint64))
    size = np.zeros((1, 2), np.int64)
    _native.jpeg.read_sizes(*image, 100, size)
    if 0 < size.prod() < 1 << 20 and recipe.dtype == "uint8":
        fast, plain, decoded = rendering_of(recipe, size), rendering_of(recipe, size), np.ones((2, 1), bool)
        fast.from_jpegs(slice(None), image, decoded[0])
        plain.from_jpegs(slice(None), image, decoded[1], portable=True)
        assert not decoded.all() or np.array_equal(fast.results, plain.results)


def _jpeg_seeds():
    for options in (
        {"subsampling": 0},
        {"subsampling": 2, "optimize": True},
        {"restart_marker_blocks": 3},
        {"progressive": True},
    ):
        for side, mode in ((9, "RGB"), (130, "RGB"), (130, "L")):
            out, noise = io.BytesIO(), np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
            PIL.Image.fromarray(noise).convert(mode).save(out, "JPEG", quality=95, **options)
            yield bytes([side]) + out.getvalue()


def _state_seeds():
    for order in (ORDER, ORDER._replace(block_records=7, window_records=90)):
        saved = save_state(Cursor(2, ((2, 10), (5, 3)), (order,)), [IDENTITY], None)
        yield json.dumps(saved).encode()
        del saved["checksum"]  # which no mutation would get past
        yield json.dumps(saved | {"version": 1}).encode()


with folder() as _path:
    (_path / "a").write_bytes(SHARDS[0][0])
    PAYLOADS = set(read_all(_path))

TARGETS = {target.__name__: target for target in (wire, framing, index, state, jpeg)} | format_targets.TARGETS
SEEDS = {
    "wire": [bytes([n]) + random_payload(random.Random(n)) for n in range(0, 256, 3)]
    + [b"\0" + encode_tensor(np.eye(2))],
    "framing": [bytes([choice]) + shard for shard, _ in SHARDS for choice in (0, 9)],
    "index": [bytes([number]) + content[:-24] for number, (_, content) in enumerate(SHARDS)],
    "state": list(_state_seeds()),
    "jpeg": list(_jpeg_seeds()),
} | format_targets.SEEDS
