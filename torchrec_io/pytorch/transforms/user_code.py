"""Runs the user's functions on each record."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._util.arrays import Array
from ..._util.trees import map_leaves
from ...errors import CorruptRecordError, FeatureError, printable
from ...features.columns import Column, Columns, Encoded, FeaturePath, Final, Objects
from ...features.decoders import BadValues
from ...features.schema import Schema
from ...order.permutation import Use, derive_key, random_bits
from ...records.damage import DAMAGE_ADVICE
from ...records.protocol import Records
from ..batches.samples import to_torch
from .fusion.splitting import Function
from .randomness import generators_preserved, seed_generators


class _MisfitError(Exception):
    """Holds the cause alone. The caller knows the file and the record."""


def parse_message(message_class: Any, payload: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(payload)
    except DecodeError:
        problem = f"its payload is no {message_class.__name__} message. Pass features=bytes to see it."
        raise _MisfitError(problem) from None


def with_place(name: str, place: int, sample: Any) -> dict[str, Any]:
    """For a mix's `source=`."""
    if not isinstance(sample, Mapping):
        raise FeatureError(
            f"source={name!r} adds a feature, and a sample of stream {place} is a {type(sample).__name__}. "
            "Give that stream a transform that returns a dict, or leave source= out."
        )
    return {**sample, name: torch.tensor(place)}


def _with_one_draw(function: Function, frames: list[Any]) -> list[Any]:
    results = []
    for frame in frames[:-1]:
        with generators_preserved():
            results.append(function(frame))
    return results + [function(frame) for frame in frames[-1:]]


@dataclass(frozen=True)
class ForEachFrame:
    """For a clip. Stacked frames go through as one tensor, and a list of them one by one."""

    function: Function

    def __call__(self, clip: Any) -> Any:
        if type(clip) is not list:
            return self.function(clip)
        results = _with_one_draw(self.function, clip)
        is_even = all(isinstance(result, torch.Tensor) and result.shape == results[0].shape for result in results)
        return torch.stack(results) if is_even else results


def _apply_inside(path: FeaturePath, function: Function, sample: Any) -> Any:
    if not path:
        return function(sample)
    if type(sample) is list and all(isinstance(step, Mapping) for step in sample):  # an episode
        return _with_one_draw(functools.partial(_apply_inside, path, function), sample)
    if not isinstance(sample, Mapping) or path[0] not in sample:
        found = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
        raise _MisfitError(f"transform names {path[0]!r}, and the sample is {found}. Correct the name.")
    return {**sample, path[0]: _apply_inside(path[1:], function, sample[path[0]])}


def call_noting_record(function: Callable[..., Any], arguments: list[Any], describe: Callable[[], str]) -> Any:
    try:
        return function(*arguments)
    except _MisfitError as error:
        raise FeatureError(f"{describe()}: {error}") from None
    except StopIteration as error:  # a loader would take it for the end of the epoch
        raise RuntimeError(f"The transform raised StopIteration on {describe()}.") from error
    except Exception as error:
        if hasattr(error, "add_note"):
            error.add_note(f"While transforming {describe()}.")
        raise


def _is_users_value(value: Any) -> bool:
    return isinstance(value, Encoded | Final)


class Call(NamedTuple):
    path: FeaturePath
    function: Function
    seed_name: str


class UserCode:
    """Runs the user's functions on each record. In a stream, each call has the global generators seeded for it."""

    def __init__(self, calls: list[Call], records: Records, schema: Schema, *, seeded: bool) -> None:
        self._calls, self._records, self._seeded = calls, records, seeded
        self._finish, self._decoded_paths = schema.finish, schema.users_paths
        self.uneven: set[FeaturePath] = set()  # its results there differed in length
        self.warns = True  # not in a RecordLoader's worker, whose parent warns for all

    def may_change(self, path: FeaturePath) -> bool:
        return any(path[: len(own)] == own for own in (*self._decoded_paths, *(call.path for call in self._calls)))

    def note_uneven(self, path: FeaturePath) -> None:
        if not self.may_change(path):
            return
        if self.warns and not self.uneven:
            name = repr("/".join(path)) if any(path) else "a value"
            warnings.warn(
                f"The transform gives {name} different lengths, so it is a list in this batch, and one tensor "
                "wherever they happen to agree. For the same type in every batch, call torchrec_io.pad() on it in "
                "batch_transform, or give the feature a spec with shape=(None,).",
                stacklevel=2,
            )
        self.uneven.add(path)

    def decode(self, columns: Columns, numbers: Array, seeds: Array) -> tuple[Columns, BadValues]:
        """Calls the functions of `Decoded` features, on the values that still wait for that."""
        damage: BadValues = {}

        def decoded(row: int, path: FeaturePath, value: Encoded | Final) -> Final:
            if isinstance(value, Final):
                return value
            describe = functools.partial(self._records.describe, int(numbers[row]))
            kinds: tuple[type[Exception], ...] = (CorruptRecordError, *value.errors)
            try:
                return Final(call_noting_record(value.function, [value.data], describe))
            except kinds as error:
                damage[row] = CorruptRecordError, printable(f"{'/'.join(path)!r} cannot be decoded ({error!r:.200})")
                return Final(None)

        for path in self._decoded_paths:
            own_seeds = random_bits(seeds, np.array([derive_key(Use.FEATURE, *path)], np.uint64)).tolist()
            values = list(map(columns.by_path[path].row, range(columns.size)))
            with generators_preserved() if self._seeded else contextlib.nullcontext():
                for row in (row for row, value in enumerate(values) if type(value) is not Final):
                    if self._seeded:
                        seed_generators(own_seeds[row])
                    values[row] = map_leaves(functools.partial(decoded, row, path), values[row], _is_users_value)
            columns = Columns(columns.by_path | {path: Objects(values)}, columns.size)
        return columns, damage

    def __call__(self, columns: Columns, numbers: Array, seeds: Array) -> Columns:
        columns, damage = self.decode(columns, numbers, seeds)
        for row, (kind, problem) in damage.items():
            raise kind(f"{self._records.describe(int(numbers[row]))}: {problem}. {DAMAGE_ADVICE}")
        columns = self._finish(columns) if self._finish else columns
        with generators_preserved() if self._seeded else contextlib.nullcontext():
            for path, function, seed_name in self._calls:
                own_seeds = random_bits(seeds, np.array([derive_key(Use.AUGMENTATION, seed_name)], np.uint64))
                if path in columns.by_path:
                    results = self._results(function, columns.by_path[path], numbers, own_seeds)
                    columns = Columns(columns.by_path | {path: results}, columns.size)
                else:
                    inside = functools.partial(_apply_inside, path, function)
                    columns = Columns({(): self._results(inside, columns, numbers, own_seeds)}, columns.size)
        return columns

    def _results(self, function: Function, inputs: Column | Columns, numbers: Array, seeds: Array) -> Objects:
        results = []
        for row, (number, seed) in enumerate(zip(numbers.tolist(), seeds.tolist(), strict=True)):
            if self._seeded:
                seed_generators(seed)
            given = to_torch(inputs.row(row))
            result = call_noting_record(function, [given], functools.partial(self._records.describe, number))
            is_lost = result is None and given is not None
            results.append(Final(result, self._records.describe(number) if is_lost else ""))
        return Objects(results)


def user_code_for(calls: list[Call], records: Records, schema: Schema, *, seeded: bool) -> UserCode | None:
    return UserCode(calls, records, schema, seeded=seeded) if calls or schema.finish or schema.users_paths else None


@dataclass(frozen=True)
class KeepingValid:
    """Carries "valid" past a transform that builds a new sample."""

    function: Function

    def __call__(self, sample: dict[str, Any]) -> Any:
        valid = sample["valid"]
        result = self.function(sample)
        return {**result, "valid": valid} if isinstance(result, Mapping) and "valid" not in result else result
