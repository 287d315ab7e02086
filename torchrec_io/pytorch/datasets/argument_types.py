"""The types of arguments that several public names share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

import torch

from ..._util.arrays import Array
from ...features.specs import TensorProto

Features: TypeAlias = Mapping[str, object] | TensorProto | Callable[..., object] | None  # specs, or dicts of them
SampleTransform: TypeAlias = Callable[[Any], object] | Mapping[str, object] | None  # callables, or dicts of them
Numbers: TypeAlias = Sequence[float] | Array | torch.Tensor
RecordChoice: TypeAlias = slice | Sequence[int] | Sequence[bool] | Array | torch.Tensor


class DatasetOptions(TypedDict, total=False):
    """The keywords of IterableRecordDataset."""

    transform: SampleTransform
    as_tuple: Sequence[str] | None
    format: str
    compression: str | None
    verify: bool
    index_dir: str | os.PathLike[str] | None
    storage_options: Mapping[str, Any] | None
    shuffle: bool
    seed: int
    batch_size: int | None
    order: str
    shuffle_window: int | None
    remainder: str
    on_error: str
    max_errors: int | None
    rank: int | None
    world_size: int | None
