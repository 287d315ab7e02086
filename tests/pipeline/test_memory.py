"""What is decoded at once follows real bytes. The tests count what Python and NumPy allocate."""

import tracemalloc

import numpy as np
import pytest
import torchvision  # noqa: F401  (now, so that its import is not counted)
from support import ID, encode_image, entry, field, ids, varint, write
from torch.utils.data import DataLoader

import torchrec_io as rio
from torchrec_io.pipeline import mix_plan, run
from torchrec_io.records import reads

WINDOW = 16 << 20


def padded_to_a_length(path):
    return write(path, [{"ids": [1] * 20}] * 3000), {"ids": rio.Int64((None,), max_length=8192)}


def padded_to_the_longest(path):
    return write(path, ({"ids": [1] * (2 if n % 32 else 8000)} for n in range(3200))), {"ids": rio.Int64((None,))}


def large_among_tiny(path):
    records = ({"data": bytes(500_000 if 3000 < n < 3300 else 1)} for n in range(40_000))
    return write(path, records), {"data": rio.Bytes()}


def wide_sparse(shape):
    def make(path):
        row = entry("values", field(2, field(1, bytes(4)) + field(2, varint(5)) + field(3, varint(100_000))))
        return write(path, [row] * 500, format="mxnet"), {"features": rio.Float(shape)}

    return make


def large_images_among_tiny(path):
    tiny, large = (encode_image(np.zeros((side, side, 3), np.uint8), "PNG") for side in (4, 500))
    return write(path, ({"image": large if 100 < n < 300 else tiny} for n in range(400))), {"image": rio.Image()}


CASES = [
    padded_to_a_length,
    padded_to_the_longest,
    large_among_tiny,
    wide_sparse((100_000,)),
    wide_sparse((None,)),
    large_images_among_tiny,
]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("loader", ["ours", "stock"])
def test_memory_follows_real_bytes(tmp_path, case, loader):
    source, features = case(tmp_path / "a")
    batch_size = 32 if case is padded_to_the_longest else 4
    stream = rio.IterableRecordDataset(source, features, shuffle_window=WINDOW, batch_size=batch_size)
    batches = rio.RecordLoader(stream, num_threads=2) if loader == "ours" else DataLoader(stream, batch_size)
    tracemalloc.start()
    try:
        count = sum(1 for _ in batches)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == len(batches)
    assert peak < 3 * WINDOW


def test_few_batches_are_decoded_ahead_when_they_turn_out_large(tmp_path, monkeypatch):
    image = encode_image(np.zeros((1000, 1000, 3), np.uint8), "PNG")
    ahead, fill = [], run._Prefetch._fill
    monkeypatch.setattr(run._Prefetch, "_fill", lambda self: (fill(self), ahead.append(len(self._expected))))
    for window, most in ((WINDOW, 2), (None, 9)):
        stream = rio.IterableRecordDataset(
            write(tmp_path / str(most), [{"image": image}] * 40), {"image": rio.Image()}, shuffle_window=window
        )
        ahead.clear()
        assert sum(1 for _ in rio.RecordLoader(stream, 2, num_threads=4)) == 20
        assert max(ahead) == most


def test_the_sources_of_a_mix_share_one_budget(tmp_path, monkeypatch):
    path = write(tmp_path / "a", [{"id": n, "pad": bytes(20_000)} for n in range(400)], compression="gzip")
    streams = [rio.IterableRecordDataset(path, ID, shuffle=True, seed=n, shuffle_window=8 << 20) for n in range(12)]
    mixed = rio.mix(streams, [1] * 12, epoch_size=600)
    expected = ids(rio.RecordLoader(mixed, 4))
    monkeypatch.setattr(reads, "returnable", lambda size: np.empty(size, np.uint8))
    monkeypatch.setattr(mix_plan, "_WHOLE_WINDOWS", 1)
    mixed = rio.mix(streams, [1] * 12, epoch_size=600)
    tracemalloc.start()
    try:
        held = ids(rio.RecordLoader(mixed, 4, num_threads=1)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert held[0] == expected
    assert held[1] < 3 * WINDOW
