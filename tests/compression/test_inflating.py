"""Each way to inflate from the middle of a stream, by itself, so that a fallback hides nothing."""

import random
import zlib

import pytest

from torchrec_io.compression import deflate, isal_stream


@pytest.fixture(params=["isal", "zlib_ng", "zlib"])
def inflate(request, monkeypatch):
    if request.param == "isal":
        pytest.importorskip("isal")
        return isal_stream.inflate
    if request.param == "zlib":
        monkeypatch.setattr(deflate, "thorough_zlib", zlib)
    return deflate._inflate


def deflated(text, history=b"", level=6):
    deflater = zlib.compressobj(level, wbits=-15, zdict=history)
    return deflater.compress(text) + deflater.flush()


def after_bits(stored, used_bits):
    shifted = int.from_bytes(stored, "little") << used_bits | (1 << used_bits) - 1
    return memoryview(shifted.to_bytes(len(stored) + 1, "little"))


@pytest.mark.parametrize("used_bits", range(8))
def test_any_range_from_any_bit(inflate, used_bits):
    rng = random.Random(used_bits)
    words = [rng.randbytes(rng.randrange(1, 20)) for _ in range(200)]
    for count in (3, 3_000, 90_000):
        history = b"".join(rng.choices(words, k=rng.choice([0, 10, 3_000])))[-32_768:]
        text = 3 * b"".join(rng.choices(words, k=count))  # repeats keep deflate from storing it, which cannot shift
        skip = rng.choice([0, len(text) // 2])
        size = rng.choice([len(text) - skip, rng.randrange(1, len(text) - skip)])
        out = memoryview(bytearray(size + 64))
        assert inflate(after_bits(deflated(text, history), used_bits), used_bits, history, skip, out[:size])
        assert out == text[skip : skip + size] + bytes(64)


def test_stored_blocks(inflate):
    text, out = random.Random(0).randbytes(400_000), memoryview(bytearray(100_000))
    assert inflate(memoryview(deflated(text, level=0)), 0, b"", 270_000, out)
    assert out == text[270_000:370_000]


def test_a_stream_that_ends_early_does_not_count_as_filled(inflate):
    text = bytes(random.Random(0).choices(b"abcd", k=5_000))
    stored = memoryview(deflated(text))
    assert not inflate(stored, 0, b"", 0, memoryview(bytearray(5_001)))
    assert not inflate(stored, 0, b"", 6_000, memoryview(bytearray(1)))
    assert not inflate(stored[:-20], 0, b"", 0, memoryview(bytearray(5_000)))
    assert not inflate(stored[:0], 0, b"", 0, memoryview(bytearray(1)))


def test_damage_gives_what_zlib_gives_or_a_cause():
    rng = random.Random(0)
    text = bytes(rng.choices(b"abcdefgh", k=2_000))
    causes = set()
    for _ in range(500):
        stored, out = bytearray(deflated(text)), memoryview(bytearray(len(text)))
        stored[rng.randrange(len(stored))] ^= 1 << rng.randrange(8)
        causes.add(cause := deflate.inflate_range(memoryview(stored), 0, b"", 0, out))
        try:
            expected = zlib.decompressobj(-15).decompress(stored, len(text))
        except zlib.error:
            continue
        assert out == expected if len(expected) == len(text) else cause
    assert None in causes
    assert len(causes) > 2
