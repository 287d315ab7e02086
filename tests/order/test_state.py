"""A damaged state, or one of other samples, is refused."""

import json

import pytest
from support import ID, ids, write

import torchrec_io as rio


def loader_of(source, batch_size=4, **options):
    return rio.RecordLoader(rio.IterableRecordDataset(source, ID, shuffle=True, **options), batch_size)


def as_version_1(state):
    return {name: value for name, value in state.items() if name != "checksum"} | {"version": 1}


def test_no_flipped_bit_loads_as_another_state(numbered):
    loader = loader_of(numbered([50], "gzip"))
    next(iter(loader))
    state, refused = loader.state_dict(), 0
    text = json.dumps(state).encode()
    for bit in range(8 * len(text)):
        flipped = bytearray(text)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            loader.load_state_dict(damaged := json.loads(flipped))
        except rio.StateError:
            refused += 1
        except ValueError:
            continue
        else:
            assert damaged == state
    assert refused > 1000


def test_a_streams_own_state_is_checked_too(numbered):
    stream = rio.IterableRecordDataset(numbered([9]), ID)
    with pytest.raises(rio.StateError, match="checksum"):
        stream.load_state_dict(stream.state_dict() | {"done": 3})


@pytest.mark.parametrize("order", ["global", "block"])
def test_a_state_with_no_checksum_may_reach_the_end_and_no_further(numbered, order):
    source = numbered([50])
    loader = loader_of(source, 48, order=order)
    batches = iter(loader)
    next(batches), next(batches)
    at_the_end, other = as_version_1(loader.state_dict()), loader_of(source, order=order)
    other.load_state_dict(at_the_end)
    assert ids(other) == []
    with pytest.raises(rio.StateError, match="past the 50 samples"):
        other.load_state_dict(at_the_end | {"history": [[1, 150]]})


def test_a_state_knows_what_was_packed_or_stepped(tmp_path):
    path = write(tmp_path / "a", [{"a": [1] * n, "b": [2] * (9 - n), "mask": [1] * n} for n in range(1, 9)])
    stream = rio.IterableRecordDataset(path, dict.fromkeys(["a", "b", "mask"], rio.Int64((None,))), shuffle=True)
    for derive in (lambda name: rio.pack(stream, name, 4), lambda name: rio.steps(stream, {"x": rio.Step(name)})):
        with pytest.raises(rio.StateError, match="the same shards, with other"):
            rio.RecordLoader(derive("b"), 2).load_state_dict(rio.RecordLoader(derive("a"), 2).state_dict())
    state = rio.RecordLoader(rio.pack(stream, "a", 4), 2).state_dict()
    rio.RecordLoader(rio.pack(stream, ["a", "mask"], 4), 2).load_state_dict(state)
