"""Samples and columns to batches. Default collation comes here too."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ...errors import FeatureError
from ...features.columns import (
    Column,
    Columns,
    Dense,
    FeaturePath,
    Final,
    Jagged,
    Rule,
    Rules,
    ViewList,
    Zipped,
    concat,
    nest,
)
from ..adapters.internals import default_collate_fn_map
from .handover import ready_to_send
from .padding import Padded, Ragged, differing_axes, variable_lengths
from .samples import (
    Sample,
    TupleSample,
    feature_at,
    is_tv_tensor,
    keeps_its_type,
    rules_of,
    sample_at,
    to_tensor,
    to_torch,
)


def _collate_annotations(tensors: list[torch.Tensor], has_channels: bool) -> Any:
    first = tensors[0]
    is_one_mask = is_tv_tensor(first, "Mask") and (first.ndim == 2 or has_channels)
    if is_one_mask and all(tensor.shape == first.shape for tensor in tensors):
        return torch.stack(tensors).as_subclass(type(first))
    return tensors


def _variable_axis(shape: torch.Size, rule: Rule) -> int | None:
    """For a batch whose samples all have this shape. A transform may have moved the spec's axis."""
    axis, sizes = rule.variable_axis, rule.sizes
    if axis is None or not shape:
        return None
    if len(shape) == len(sizes) and not set(differing_axes([shape, sizes])) - {axis}:
        return axis
    if len(varied := differing_axes([shape, *(rule.seen or ())])) == 1:
        return varied[0]
    is_in_place = len(shape) == len(sizes) and shape[axis] not in sizes
    return axis if is_in_place else shape.index(max(shape))


def _collate_tensors(tensors: list[torch.Tensor], rules: Rules, path: FeaturePath) -> Any:
    if rules.has_annotations and is_tv_tensor(tensors[0], "Mask", "BoundingBoxes", "KeyPoints"):
        return _collate_annotations(tensors, rules.at(path).has_channels)
    rule, are_images = rules.at(path), is_tv_tensor(tensors[0])
    kind = type(tensors[0]) if is_tv_tensor(tensors[0], "Video") else None
    tensors = [tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor) for tensor in tensors]
    shapes = {tensor.shape for tensor in tensors}
    varying = differing_axes(shapes)
    if len(varying) > 1 or len(set(map(len, shapes))) > 1:
        return tensors
    if rule.inferred and any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        return tensors
    if varying and rule.variable_axis is None and not rule.inferred:
        if rules.on_uneven and not are_images:
            rules.on_uneven(path)
        return tensors
    axis = varying[0] if varying else _variable_axis(tensors[0].shape, rule)
    if axis is None:
        return torch.stack(tensors).as_subclass(kind) if kind else torch.stack(tensors)
    if rule.seen is not None and len(rule.seen) < 2:
        rule.seen.update(shapes)
    moved = [tensor.movedim(axis, 0) for tensor in tensors]
    return variable_lengths(torch.cat(moved), np.array([len(tensor) for tensor in moved]), rule, axis)


def _collate_dicts(samples: Sequence[Mapping[str, Any]], rules: Rules, path: FeaturePath) -> dict[str, Any]:
    names = dict.fromkeys(name for sample in samples for name in sample)
    short = next((sample for sample in samples if len(sample) != len(names)), None)
    if short is not None and not rules.other.inferred:
        raise FeatureError(
            f"Samples of one batch have different features: one lacks {[name for name in names if name not in short]}. "
            "Give every source the same names, or pass a collate_fn of your own."
        )
    return {name: _collate_values([sample.get(name, []) for sample in samples], rules, (*path, name)) for name in names}


def _dropped(record: str) -> FeatureError:
    return FeatureError(
        f"The transform returned None for {record}. If it lacks a `return`, add one. To leave records out, choose "
        "the others with dataset.select(), which keeps the steps of all ranks equal."
    )


def _collate_values(values: list[Any], rules: Rules, path: FeaturePath) -> Any:
    rule, first = rules.at(path), values[0]
    if rule.as_list:
        return values
    if not path and any(value is None for value in values):
        raise _dropped("a record")
    if rule.is_keyed and all(isinstance(value, list) for value in values):
        return _collate_tensors([own for by_key in zip(*values, strict=True) for own in by_key], rules, path)
    model = next((value for value in values if isinstance(value, torch.Tensor)), None) if rule.inferred else None
    if model is not None:
        values = [model.new_empty(0) if type(value) is list and not value else value for value in values]  # nulls
    if all(isinstance(value, torch.Tensor) for value in values):
        return _collate_tensors(values, rules, path)
    if all(isinstance(value, np.ndarray) and value.dtype.kind in "biufc" for value in values):
        return _collate_tensors([torch.from_numpy(np.array(value)) for value in values], rules, path)
    if all(isinstance(value, Mapping) for value in values):
        return _collate_dicts(values, rules, path)
    if all(isinstance(value, numbers.Number | np.bool_) for value in values):
        return default_collate(values)
    is_returned_list = isinstance(first, list) and not path  # as in `return [x, y]`
    if is_returned_list and rule.keeps_lists and all(isinstance(part, bytes | list) for part in first):
        return values
    is_row = isinstance(first, tuple | ViewList) or is_returned_list
    if is_row and all(type(value) is type(first) and len(value) == len(first) for value in values):
        parts = [_collate_values(list(part), rules, (*path, "")) for part in zip(*values, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else parts
    return values


def _collate_column(column: Column, rules: Rules, path: FeaturePath) -> Any:
    if isinstance(column, Dense):
        return to_torch(column.array) if keeps_its_type(column.array) else to_tensor(column.array)
    if isinstance(column, Zipped) and rules.at(path).is_keyed:
        lists: Any = column.views
        lengths = np.concatenate([np.diff(own.offsets) for own in lists])
        values = np.concatenate([own.values for own in lists]).view(lists[0].values.dtype)
        return variable_lengths(to_tensor(values), lengths, rules.at(path))
    if isinstance(column, Zipped):
        return [_collate_column(view, rules, (*path, "")) for view in column.views]
    if not isinstance(column, Jagged):
        for item in column.items:
            if type(item) is Final and item.lost_record:
                raise _dropped(item.lost_record)
        return _collate_values(to_torch(column.items), rules, path)
    lengths, rule = np.diff(column.offsets), rules.at(path)
    if rule.inferred and (lengths == lengths[0]).all():
        return to_tensor(column.values.reshape(len(lengths), lengths[0]))
    return variable_lengths(to_tensor(column.values), lengths, rule)


def _collate_each(column: Column, slices: Sequence[slice], rules: Rules, path: FeaturePath) -> list[Any]:
    if isinstance(column, Dense) and not (keeps_its_type(column.array) or column.array.dtype.metadata):
        return list(map(torch.from_numpy, map(column.array.__getitem__, slices)))
    return [_collate_column(column.take(rows), rules, path) for rows in slices]


def collate_batches(columns: Columns, slices: Sequence[slice], rules: Rules) -> list[Any]:
    """The batches share the columns' memory, so these rows must not be handed out again."""
    paths = list(columns.by_path)
    by_feature = [_collate_each(column, slices, rules, path) for path, column in columns.by_path.items()]
    by_batch = zip(*by_feature, strict=True)
    if all(len(path) == 1 for path in paths):
        names = [name for [name] in paths]
        batches = [dict(zip(names, values, strict=True)) for values in by_batch] if paths else [{} for _ in slices]
    else:
        batches = [nest(dict(zip(paths, values, strict=True))) for values in by_batch]
    if not rules.as_tuple:
        return batches
    return [tuple(feature_at(batch, path) for path in rules.as_tuple) for batch in batches]


def _collate_samples(samples: list[Any], rules: Rules) -> Any:
    paths = rules.as_tuple
    if paths and all(isinstance(sample, tuple) and len(sample) == len(paths) for sample in samples):
        by_feature = zip(paths, zip(*samples, strict=True), strict=True)
        return tuple(_collate_values(list(values), rules, path) for path, values in by_feature)
    return _collate_values(samples, rules, ())


def collate_nothing(example: Any, rules: Rules) -> Any:
    """The batch of no samples of this kind."""
    return _emptied(_collate_samples([example], rules), example)


def _emptied(batch: Any, sample: Any) -> Any:
    if isinstance(batch, Padded):
        return type(batch)(batch.values[:0], batch.lengths[:0])
    if isinstance(batch, Ragged):
        return Ragged(batch.values[:0], batch.offsets[:1])
    if isinstance(batch, dict):
        return {name: _emptied(part, sample[name]) for name, part in batch.items()}
    if isinstance(batch, torch.Tensor) or (len(batch) == 1 and batch[0] is sample):
        return batch[:0]
    parts = list(map(_emptied, batch, sample))
    return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)


class _Row(tuple[Columns, Rules, int]):
    """Stands for a sample on its way from a dataset to our collation, where no other code can see it.

    DataLoader asks for samples one by one only to stack them again. For a wide table, going round that is a hundred
    times cheaper.
    """

    __slots__ = ()


def samples_for(columns: Columns, rules: Rules, as_rows: bool) -> Iterator[Any]:
    if as_rows and () not in columns.by_path:
        return map(_Row, zip(itertools.repeat(columns), itertools.repeat(rules), range(columns.size)))
    return (sample_at(columns, row, rules) for row in range(columns.size))


def _collate_rows(rows: Sequence[_Row]) -> Any:
    """They are neighbours, from one job or from a few in a row."""
    parts, start = [], 0
    while start < len(rows):
        columns, rules, first = rows[start]
        count = min(columns.size - first, len(rows) - start)
        parts.append(columns.take(slice(first, first + count)))
        start += count
    return collate_batches(concat(parts), [slice(0, len(rows))], rules)[0]


def _collate(samples: Sequence[Any], rules: Rules) -> Any:
    if set(map(type, samples)) == {_Row}:
        return ready_to_send(_collate_rows(samples))
    filled = [sample_at(sample[0], sample[2], rules) if type(sample) is _Row else sample for sample in samples]
    return ready_to_send(_collate_samples(filled, rules))


class Collating:
    def _rules(self) -> Rules:
        raise NotImplementedError

    def collate(self, samples: Sequence[Any]) -> Any:
        """A `collate_fn`. It pads variable lengths, and leaves as a list whatever cannot be stacked.

        Default collation does the same for samples that are dicts. `RecordLoader` uses a subclass's own.

        Args:
            samples: Of this dataset.

        Example:
            >>> dataset.collate([dataset[0], dataset[1]])["label"]
            tensor([0, 1])
        """
        return _collate(samples, self._rules())


@dataclass
class TransformingCollate:
    """Lets a stock loader that is rebuilt from a RecordLoader's attributes give the same batches."""

    collate_fn: Callable[[Any], Any]
    batch_transform: Callable[[Any], Any]

    def __call__(self, samples: Any) -> Any:
        return self.batch_transform(self.collate_fn(samples))


def takes_rows(collate_fn: Any) -> bool:
    """Whether it is our collation, with no code of the user's before it."""
    if isinstance(collate_fn, TransformingCollate):
        return takes_rows(collate_fn.collate_fn)
    return collate_fn is default_collate or getattr(collate_fn, "__func__", None) is Collating.collate


def _default_collate_hook(samples: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    first = samples[0]
    return _collate(samples, first[1] if type(first) is _Row else rules_of(first))


default_collate_fn_map[Sample] = default_collate_fn_map[TupleSample] = default_collate_fn_map[_Row] = (
    _default_collate_hook
)
