"""Small files that claim huge things are refused by a process that has little memory and time."""

import json
import resource
import struct
import zlib

import numpy as np
import pytest
from support import encode_image, entry, field, frame, run, varint, write

import torchrec_io as rio
from torchrec_io._util.limits import seconds_setting


def little_room():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def gzip_of(head, zero_megabytes):
    def member(data):
        packer = zlib.compressobj(9, zlib.DEFLATED, 31)
        return packer.compress(data) + packer.flush()

    return member(head) + member(bytes(1 << 20)) * zero_megabytes


def huge_record(path):
    path.write_bytes(gzip_of(frame(b"", length=3 << 30)[:12], 3200))
    return ["head", path]


def huge_chunk(path):
    stored = gzip_of(b"", 3200)
    path.write_bytes(struct.pack("<5I", 0x01020304, zlib.crc32(stored), 2, len(stored), 1) + stored)
    return ["head", path]


def huge_image(path):
    data = bytearray(encode_image(np.zeros((8, 8, 3), np.uint8)))
    data[(at := data.index(b"\xff\xc0") + 5) : at + 4] = struct.pack(">HH", 65_000, 65_000)
    return ["verify", "--images", write(path, [{"image": bytes(data)}])]


def huge_sparse_tensor(path):
    return ["head", write(path, [entry("values", field(2, field(3, varint(2**40))))], format="mxnet")]


def huge_pattern(path):
    return ["inspect", f"{path}-{{0..999999}}-{{0..999999}}"]


@pytest.mark.parametrize(
    ("case", "limit"),
    [
        (huge_record, "RECORD_BYTES"),
        (huge_chunk, "INFLATED_BYTES"),
        (huge_image, "IMAGE_PIXELS"),
        (huge_sparse_tensor, "INFLATED_BYTES"),
        (huge_pattern, "PATTERN_NAMES"),
    ],
)
def test_a_refusal_needs_little_memory_or_time(tmp_path, case, limit):
    done = run("-m", "torchrec_io", *case(tmp_path / "a"), check=False, preexec_fn=little_room)
    assert done.returncode == 1
    assert f"TORCHREC_IO_MAX_{limit}" in done.stdout + done.stderr


def test_deep_nesting_is_refused(tmp_path):
    description = {"type": "Text", "content": {}}
    for _ in range(40):
        description = {"type": "Sequence", "content": {"feature": description}}
    (tmp_path / "dataset_info.json").write_text('{"name": "a", "splits": []}')
    (tmp_path / "features.json").write_text(json.dumps(description))
    with pytest.raises(rio.LimitError, match="TORCHREC_IO_MAX_NESTING"):
        rio.from_tfds(tmp_path, "train")


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "soon"])
def test_a_timeout_is_a_number_above_zero(monkeypatch, text):
    monkeypatch.setenv("TORCHREC_IO_TIMEOUT", text)
    with pytest.raises(ValueError, match="TORCHREC_IO_TIMEOUT must be"):
        seconds_setting("TORCHREC_IO_TIMEOUT", 30)
