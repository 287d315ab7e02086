"""Samples to batches."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from .._util.arrays import Array, offsets_of
from .._util.recycling import copy_of_rows
from ..errors import FeatureError
from ..features.columns import Dense, FeaturePath, Jagged, Rule, nest
from .handover import ready_to_send
from .samples import Batch, LazySample, Rules, Sample, as_bits, to_tensor


class Padded(NamedTuple):
    """Variable-length values, padded to the longest or to `max_length`, with each one's length."""

    values: torch.Tensor
    lengths: torch.Tensor


class Ragged(NamedTuple):
    """Variable-length values end to end. Sample i is `values[offsets[i] : offsets[i + 1]]`."""

    values: torch.Tensor
    offsets: torch.Tensor


def _variable(values: torch.Tensor, lengths: Array, rule: Rule, axis: int = 0) -> Padded | Ragged:
    """`values` holds the samples end to end along its first axis, which belongs at `axis`."""
    if rule.max_length is not None and lengths.max(initial=0) > rule.max_length:
        within = np.arange(len(values)) - np.repeat(offsets_of(lengths)[:-1], lengths)
        values, lengths = values[torch.from_numpy(within < rule.max_length)], np.minimum(lengths, rule.max_length)
    if rule.ragged == "offsets":
        return Ragged(values.movedim(0, axis).contiguous(), torch.from_numpy(offsets_of(lengths)))
    width = int(lengths.max(initial=0)) if rule.max_length is None else rule.max_length
    shape = (len(lengths), width, *values.shape[1:])
    if len(values) == len(lengths) * width:
        padded = values.reshape(shape)
    else:
        # NumPy copies on this thread alone, where torch would start a team of its own beside each of ours.
        padded = torch.empty(shape, dtype=values.dtype, device="cpu")
        cells, items, filler = (
            as_bits(t) for t in (padded, values, torch.full((1,), rule.pad_value, dtype=values.dtype, device="cpu"))
        )
        cells[...] = filler[0]
        cells[np.arange(width) < lengths[:, None]] = items
    return Padded(padded.movedim(1, axis + 1).contiguous(), torch.from_numpy(lengths.astype(np.int64)))


def _collate_tensors(tensors: list[torch.Tensor], rule: Rule) -> Any:
    tensors = [tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor) for tensor in tensors]
    first, axis = tensors[0], rule.variable_axis
    alike = all(tensor.shape == first.shape for tensor in tensors)
    if rule.inferred and any(tensor.dtype != first.dtype for tensor in tensors):
        return tensors
    if axis is None and rule.inferred and not alike:
        axis = 0
    if axis is not None and all(tensor.ndim > axis for tensor in tensors):
        moved = [tensor.movedim(axis, 0) for tensor in tensors]
        if all(tensor.shape[1:] == moved[0].shape[1:] for tensor in moved):
            return _variable(torch.cat(moved), np.array([len(tensor) for tensor in moved]), rule, axis)
    return torch.stack(tensors) if alike else tensors


def _collate_dicts(samples: Sequence[Mapping[str, Any]], rules: Rules, path: FeaturePath) -> dict[str, Any]:
    names = dict.fromkeys(name for sample in samples for name in sample)
    if (
        not rules.other.inferred
        and (short := next((sample for sample in samples if len(sample) != len(names)), None)) is not None
    ):
        raise FeatureError(
            f"Samples of one batch have different features: one lacks {[name for name in names if name not in short]}. "
            "Give every source the same names, or pass a collate_fn of your own."
        )
    return {name: _collate_values([sample.get(name, []) for sample in samples], rules, (*path, name)) for name in names}


def _collate_values(values: list[Any], rules: Rules, path: FeaturePath) -> Any:
    rule, first = rules.at(path), values[0]
    if (
        rule.inferred
        and (model := next((value for value in values if isinstance(value, torch.Tensor)), None)) is not None
    ):
        values = [model.new_empty(0) if type(value) is list and not value else value for value in values]  # nulls
    if all(isinstance(value, torch.Tensor) for value in values):
        return _collate_tensors(values, rule)
    if all(isinstance(value, np.ndarray) and value.dtype.kind in "biufc" for value in values):
        return _collate_tensors([torch.from_numpy(np.array(value)) for value in values], rule)
    if all(isinstance(value, Mapping) for value in values):
        return _collate_dicts(values, rules, path)
    if all(isinstance(value, numbers.Number | np.bool_) for value in values):
        return default_collate(values)
    is_row = isinstance(first, tuple) or (isinstance(first, list) and not path)  # as in `return image, label`
    if is_row and all(type(value) is type(first) and len(value) == len(first) for value in values):
        parts = [_collate_values(list(part), rules, (*path, "")) for part in zip(*values, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else parts
    return values


def _collate_column(batch: Batch, path: FeaturePath, rows: slice | Array) -> Any:
    column, rule = batch.columns[path], batch.rules.at(path)
    if isinstance(column, Dense):
        return to_tensor(column.array[rows] if isinstance(rows, slice) else copy_of_rows(column.array, rows))
    if not isinstance(column, Jagged):
        listed = range(batch.size)[rows] if isinstance(rows, slice) else rows.tolist()
        return _collate_values([batch.value(path, row) for row in listed], batch.rules, path)
    starts = column.offsets[:-1][rows]
    lengths = column.offsets[1:][rows] - starts
    if isinstance(rows, slice):
        values = column.values[starts[0] : starts[-1] + lengths[-1]]
    else:
        values = column.values[np.arange(lengths.sum()) + np.repeat(starts - offsets_of(lengths)[:-1], lengths)]
    if rule.inferred and (lengths == lengths[0]).all():
        return to_tensor(values.reshape(len(lengths), lengths[0]))
    return _variable(to_tensor(values), lengths, rule)


def collate_rows(batch: Batch, rows: slice | Array) -> Any:
    """With a slice, the result shares memory with `batch`: its rows must not be handed out again."""
    return nest({path: _collate_column(batch, path, rows) for path in batch.columns})


def _merged(samples: Sequence[LazySample]) -> tuple[Batch, Array] | None:
    """Untouched samples as rows of one batch, if their columns are alike."""
    batches = {id(sample._batch): sample._batch for sample in samples}
    rows = np.array([sample._row for sample in samples])
    first, *others = batches.values()
    if not others:
        return first, rows
    if any(list(batch.columns) != list(first.columns) or batch.rules != first.rules for batch in others):
        return None
    owners = np.array([id(sample._batch) for sample in samples])
    members = [np.flatnonzero(owners == identity) for identity in batches]
    columns: dict[FeaturePath, Any] = {}
    for path, column in first.columns.items():
        arrays = [part.array for batch in batches.values() if isinstance(part := batch.columns[path], Dense)]
        if len(arrays) < len(batches) or len({(array.shape[1:], array.dtype) for array in arrays}) > 1:
            return None
        assert isinstance(column, Dense)
        columns[path] = Dense(np.empty((len(samples), *column.array.shape[1:]), column.array.dtype))
        for array, places in zip(arrays, members, strict=True):
            columns[path].array[places] = array[rows[places]]
    return Batch(columns, len(samples), first.rules), np.arange(len(samples))


def collate_samples(samples: Sequence[Any], rules: Rules) -> Any:
    if set(map(type, samples)) == {LazySample} and (merged := _merged(samples)):
        return collate_rows(*merged)
    return _collate_values(list(samples), rules, ())


def _default_collate_hook(samples: Sequence[Sample], *, collate_fn_map: Any = None) -> Any:
    first = samples[0]
    return ready_to_send(collate_samples(samples, first._batch.rules if type(first) is LazySample else first._rules))


default_collate_fn_map[Sample] = default_collate_fn_map[LazySample] = _default_collate_hook
