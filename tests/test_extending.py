"""A new spec, and a new format, is one class. No other file learns of it."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import ID, ids, write
from torch.utils.data import DataLoader

import torchrec_io as rio
from torchrec_io.features.decoders import StringsDecoder
from torchrec_io.features.specs import StoredSpec, ValueType
from torchrec_io.formats.container import Framing, Layout
from torchrec_io.formats.registry import CONTAINERS
from torchrec_io.payloads.stored import Key
from torchrec_io.storage.files import read


@dataclass(frozen=True, repr=False)
class Decimal(StoredSpec):
    """An integer that is stored as its digits."""

    base: int = 10

    def decoder(self, name, others, plan=None):
        decoder = StringsDecoder(self, name)
        decoder._decode_one = lambda data: np.array(int(bytes(data), self.base))
        return decoder

    def stored_values(self, value, record):
        return [np.base_repr(value, self.base).encode()]

    def value_type(self):
        return ValueType("int64", ())

    def judged(self, name, judge):
        for number, digits in judge.first_values(Key(name)):
            if self.base == 10 and not digits.isdigit():
                raise judge.refusal(number, name, "has letters. Pass base=16.")
        return self


def test_a_spec(tmp_path):
    features = {"id": Decimal(16)}
    path = write(tmp_path / "a", [{"id": number} for number in (9, 255)], features=features)
    dataset = rio.RecordDataset(path, features)
    assert rio.RecordDataset(path)[1]["id"] == [b"FF"]
    assert (
        ids(DataLoader(dataset, 2)) == ids(rio.RecordLoader(rio.IterableRecordDataset(path, features), 2)) == [9, 255]
    )
    assert dataset.to_arrow().read_all().to_pydict() == {"id": [9, 255]}
    assert "Decimal(base=16)" in repr(dataset)
    with pytest.raises(rio.FeatureError, match=r"record 1.*base=16"):
        rio.RecordDataset(path, {"id": Decimal()})


class Bang:
    """Each payload follows an exclamation mark and a byte with its length."""

    NAME, FRAMING, COMPRESSIONS = "bang", Framing.OTHER, ()

    def sniff(self, head):
        return head.startswith(b"!")

    def scan(self, source, compression, run):
        data, offsets = read(source), [0]
        while offsets[-1] < len(data):
            offsets.append(offsets[-1] + 2 + data[offsets[-1] + 1])
        return Layout(np.array(offsets))

    def payload(self, frame, verify, checksum):
        return frame[2:]


def test_a_format(numbered, tmp_path, monkeypatch):
    monkeypatch.setitem(CONTAINERS, Bang.NAME, Bang())
    payloads = rio.RecordDataset(numbered([5]), bytes)
    (tmp_path / "a").write_bytes(b"".join(b"!%c%s" % (len(payload), payload) for payload in payloads))
    for _ in ("scanned", "from its index"):
        stream = rio.IterableRecordDataset([tmp_path / "a", numbered([2], first=5)], ID, shuffle=True)
        assert sorted(ids(rio.RecordLoader(stream, 2))) == list(range(7))
