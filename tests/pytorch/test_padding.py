import pickle

import numpy as np
import pytest
import torch
from support import write
from torch.nn.utils.rnn import pad_sequence

import torchrec_io as rio
from torchrec_io._util.trees import map_leaves
from torchrec_io.features.columns import Rule
from torchrec_io.pytorch.batches.padding import variable_lengths


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bfloat16])
@pytest.mark.parametrize("inner", [(), (1,), (3, 2), (0,)])
@pytest.mark.parametrize("lengths", [[3, 0, 7, 1], [1, 0]])
def test_padding_agrees_with_torchs(dtype, inner, lengths):
    values = torch.randint(100, (sum(lengths), *inner), generator=torch.Generator().manual_seed(0)).to(dtype)
    padded = variable_lengths(values, np.array(lengths), Rule(0, pad_value=101))
    assert torch.equal(padded.values, pad_sequence(values.split(lengths), batch_first=True, padding_value=101))


@pytest.mark.parametrize("batch_size", [1, 2, 4])
@pytest.mark.parametrize(
    ("transform", "axis"),
    [(lambda wave: wave[None], 1), (lambda wave: wave[:, None], 0), (lambda wave: wave.expand(50, -1), 1)],
)
def test_a_batch_is_padded_along_the_axis_that_a_transform_moved(tmp_path, transform, axis, batch_size):
    lengths = [60, 70, 40, 40, 45]
    path = write(tmp_path / "a", [{"wave": np.ones(length, np.float32)} for length in lengths])
    stream = rio.IterableRecordDataset(path, {"wave": rio.Float((None,))}, transform={"wave": transform})
    batches = [batch["wave"] for batch in rio.RecordLoader(stream, batch_size)]
    assert {batch.axis for batch in batches} == {axis}
    assert [length for batch in batches for length in batch.mask.sum(1).tolist()] == lengths


def test_the_axis_outlives_pickling_moving_and_writing(tmp_path):
    padded = rio.pad([torch.ones(3, 2), torch.ones(3, 1)])
    for copy in (
        pickle.loads(pickle.dumps(padded)),
        type(padded)(*padded),
        map_leaves(torch.clone, padded, torch.is_tensor),
    ):
        assert isinstance(copy, rio.Padded)
        assert copy.mask.tolist() == [[True, True], [True, False]]
    with rio.RecordWriter(tmp_path / "a") as writer:
        writer.write_columns({"x": padded})
    assert rio.RecordDataset(tmp_path / "a").lengths("x").tolist() == [6, 3]
    assert rio.pad(torch.ones(2, 1, 5), axis=-1).lengths.tolist() == [5, 5]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_values_are_padded_and_take_no_negative_filler(dtype):
    parts = [torch.tensor([5, 6], dtype=dtype), torch.tensor([7], dtype=dtype)]
    assert rio.pad(parts, 9).values.tolist() == [[5, 6], [7, 9]]
    with pytest.raises(ValueError, match="does not fit"):
        rio.pad(parts, -100)
