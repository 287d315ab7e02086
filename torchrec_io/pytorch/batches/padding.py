"""Batches of values whose lengths vary."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ... import _native
from ..._util.arrays import Array, offsets_of
from ..._util.recycling import empty_array
from ...features.columns import Rule
from .samples import as_bits


class Padded(NamedTuple):
    """Variable-length values, padded to the longest or to `max_length`, with each one's length.

    Args:
        values: The samples, stacked.
        lengths: Of each, without its padding.

    Example:
        >>> rio.Padded(torch.tensor([[5, 6], [7, 0]]), torch.tensor([2, 1])).mask.tolist()
        [[True, True], [True, False]]
    """

    values: torch.Tensor
    lengths: torch.Tensor

    @property
    def axis(self) -> int:
        """The axis of a sample that is padded."""
        return 0

    @property
    def mask(self) -> torch.Tensor:
        """Booleans of shape (samples, width), true for the real values along the padded axis."""
        return torch.arange(self.values.shape[self.axis + 1], device=self.lengths.device) < self.lengths[:, None]


@functools.cache
def _padded_type(axis: int) -> type[Padded]:
    """The axis is in the type, since other libraries take a named tuple apart and make it again from its fields."""
    members = {"__slots__": (), "axis": axis, "__reduce__": lambda self: (_padded, (*self, axis))}
    return type("Padded", (Padded,), members) if axis else Padded


def _padded(values: torch.Tensor, lengths: torch.Tensor, axis: int) -> Padded:
    return _padded_type(axis)(values, lengths)


class Ragged(NamedTuple):
    """Variable-length values end to end. Sample i is `values[offsets[i] : offsets[i + 1]]`.

    Args:
        values: Of all the samples. Where another axis than the first varies, they are joined along that one.
        offsets: One more than there are samples, so pass `include_last_offset=True` to `EmbeddingBag`.

    Example:
        >>> values, offsets = rio.Ragged(torch.tensor([5, 6, 7]), torch.tensor([0, 2, 3]))
        >>> sums = torch.nn.EmbeddingBag(10, 4, include_last_offset=True)(values, offsets)
    """

    values: torch.Tensor
    offsets: torch.Tensor


def _padded_cells(items: Array, lengths: Array, shape: tuple[int, ...], filler: Any) -> Array:
    cells = empty_array(shape, items.dtype)
    if _native.records and cells.size:
        row, sizes = np.full(shape[1:], filler, items.dtype), lengths.astype(np.int64) * cells.strides[1]
        _native.records.pad_rows(np.ascontiguousarray(items), offsets_of(sizes)[:-1], sizes, row, cells)
    else:
        cells[...] = filler
        cells[np.arange(shape[1]) < lengths[:, None]] = items
    return cells


def differing_axes(shapes: Iterable[Sequence[int]]) -> list[int]:
    return [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]


def _filler(pad_value: float, dtype: torch.dtype) -> torch.Tensor:
    exact = torch.int64 if type(pad_value) is int else torch.float64
    filler = torch.tensor([pad_value], device="cpu", dtype=exact).to(dtype)
    if not (dtype.is_floating_point or dtype.is_complex) and filler.item() != pad_value:
        raise ValueError(f"pad_value={pad_value!r} does not fit {dtype}. Choose another, or a wider dtype.")
    return filler


@functools.lru_cache(64, typed=True)
def _filler_bits(pad_value: float, dtype: torch.dtype) -> Any:
    return as_bits(_filler(pad_value, dtype))[0]


def variable_lengths(values: torch.Tensor, lengths: Array, rule: Rule, axis: int = 0) -> Padded | Ragged:
    """`values` holds the samples end to end along its first axis, which belongs at `axis`."""
    if rule.max_length is not None and lengths.max(initial=0) > rule.max_length:
        within = np.arange(len(values)) - np.repeat(offsets_of(lengths)[:-1], lengths)
        values = torch.from_numpy(as_bits(values)[within < rule.max_length]).view(values.dtype)
        lengths = np.minimum(lengths, rule.max_length)
    if rule.ragged == "offsets":
        return Ragged(values.movedim(0, axis).contiguous(), torch.from_numpy(offsets_of(lengths)))
    width = int(lengths.max(initial=0)) if rule.max_length is None else rule.max_length
    shape = (len(lengths), width, *values.shape[1:])
    if len(values) == len(lengths) * width:
        padded = values.reshape(shape)
    else:
        # NumPy copies on this thread alone, where torch would start a team of its own beside each of ours.
        cells = _padded_cells(as_bits(values), lengths, shape, _filler_bits(rule.pad_value, values.dtype))
        padded = torch.from_numpy(cells).view(values.dtype)
    return _padded(padded.movedim(1, axis + 1).contiguous(), torch.from_numpy(lengths.astype(np.int64)), axis)


def pad(tensors: Iterable[torch.Tensor] | torch.Tensor, pad_value: float = 0, axis: int | None = None) -> Padded:
    """Pads tensors along one axis, to the longest. Use it for lengths that a transform makes.

    Args:
        tensors: A list of them, or one tensor that stacks them: a batch holds either.
        pad_value: What fills the shorter ones.
        axis: Of each tensor. By default the one in which they differ, and the first if they all have one shape.

    Example:
        >>> rio.pad([torch.tensor([5, 6]), torch.tensor([7])]).values
        tensor([[5, 6],
                [7, 0]])
    """
    if isinstance(tensors, Padded | Ragged):
        raise TypeError(f"This is a {type(tensors).__name__} already. Give its spec a pad_value= instead.")
    parts = [torch.as_tensor(tensor) for tensor in tensors]
    if not parts:
        empty = tensors if isinstance(tensors, torch.Tensor) else torch.empty(0, 0)
        return Padded(empty, torch.zeros(0, dtype=torch.int64, device=empty.device))
    shapes, rank = {tuple(part.shape) for part in parts}, parts[0].ndim
    varying = differing_axes(shapes)
    axis = next(iter(varying), 0) if axis is None else axis
    if {len(shape) for shape in shapes} != {rank} or not -rank <= axis < rank or set(varying) - {axis % rank}:
        raise ValueError(f"pad needs tensors that differ in axis {axis} alone; got the shapes {sorted(shapes)}.")
    axis %= rank
    # An empty list becomes floats, which must not decide the type.
    dtype = functools.reduce(torch.promote_types, {part.dtype for part in parts if part.numel()} or {parts[0].dtype})
    lengths = [part.shape[axis] for part in parts]
    longest = parts[lengths.index(max(lengths))]
    values = _filler(pad_value, dtype).to(longest.device).repeat(len(parts), *longest.shape)
    for row, part in enumerate(parts):
        values[row].narrow(axis, 0, lengths[row]).copy_(part)
    return _padded(values, torch.tensor(lengths, device=values.device), axis)
