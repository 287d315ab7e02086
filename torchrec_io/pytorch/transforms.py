"""The `features` and `transform` arguments, as a schema that our threads run and the user's code that is left."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from ..errors import FeatureError, printable
from ..features.columns import Column, Columns, FeaturePath, Final, Objects
from ..features.schema import OpenSchema, Schema, SpecSchema, flatten
from ..order.permutation import Use, derive_key, random_bits
from ..pipeline.source import Source
from ..records.protocol import Records
from .fusion.snapshot import snapshot
from .fusion.splitting import Function, split_feature, split_sample
from .randomness import generators_preserved, seed_generators
from .samples import to_torch


class _MisfitError(Exception):
    """Holds the cause alone. The caller knows the file and the record."""


def _parse_message(message_class: Any, payload: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(payload)
    except DecodeError:
        problem = f"its payload is no {message_class.__name__} message. Pass features=bytes to see it."
        raise _MisfitError(problem) from None


def _apply_inside(path: FeaturePath, function: Function, sample: Any) -> Any:
    if not path:
        return function(sample)
    if not isinstance(sample, Mapping) or path[0] not in sample:
        found = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
        raise _MisfitError(f"transform names {path[0]!r}, and the sample is {found}. Correct the name.")
    return {**sample, path[0]: _apply_inside(path[1:], function, sample[path[0]])}


class _Call(NamedTuple):
    path: FeaturePath
    function: Function
    seed_name: str


class UserCode:
    """Runs the user's functions on each record. In a stream, each call has the global generators seeded for it."""

    def __init__(self, calls: list[_Call], records: Records, *, seeded: bool) -> None:
        self._calls, self._records, self._seeded = calls, records, seeded

    def may_change(self, path: FeaturePath) -> bool:
        return any(path[: len(call.path)] == call.path for call in self._calls)

    def __call__(self, columns: Columns, numbers: Array, seeds: Array) -> Columns:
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
            results.append(Final(self._call(function, to_torch(inputs.row(row)), number)))
        return Objects(results)

    def _call(self, function: Function, value: Any, number: int) -> Any:
        try:
            return function(value)
        except _MisfitError as error:
            raise FeatureError(f"{self._records.describe(number)}: {error}") from None
        except StopIteration as error:  # a loader would take it for the end of the epoch
            raise RuntimeError(f"The transform raised StopIteration on {self._records.describe(number)}.") from error
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f"While transforming {self._records.describe(number)}.")
            raise


def _by_feature(transform: Mapping[str, Any], specs: Mapping[FeaturePath, Any]) -> dict[FeaturePath, Function]:
    known = {"/".join(path[:depth]): path[:depth] for path in specs for depth in range(1, len(path) + 1)}
    functions = {}
    for path, function in flatten(transform):
        name = "/".join(path)
        if specs and name not in known:
            raise ValueError(f"transform names {name!r}, which is not among the features {list(known)}.")
        if not callable(function):
            raise TypeError(f"The transform of {name!r} must be callable; got {function!r}.")
        functions[known.get(name, path)] = function
    return functions


def _payload_parsers(features: Any) -> list[_Call]:
    if features is None or features is bytes or isinstance(features, Mapping):
        return []
    if hasattr(features, "FromString"):
        return [_Call((), functools.partial(_parse_message, features), "parse")]
    if callable(features):
        return [_Call((), features, "parse")]
    raise TypeError(f"features must be a dict of specs, None, bytes, a message class or a function; got {features!r}.")


def specs_in(features: Any) -> dict[FeaturePath, Any]:
    return dict(flatten(features)) if isinstance(features, Mapping) else {}


class Division(NamedTuple):
    schema: Schema
    user_code: UserCode | None
    accounts: dict[str, str]  # of what is fused, by the transform's place


def _divide(records: Records, features: Any, transform: Any, seeded: bool) -> Division:
    specs, calls = specs_in(features), _payload_parsers(features)
    plans, accounts = {}, {}
    if callable(transform):
        image_path, (plan, rest, accounts["transform"]) = split_sample(specs, transform)
        if plan:
            plans[image_path] = plan
        if rest is not None:
            calls.append(_Call((), rest, ""))
    elif isinstance(transform, Mapping):
        for path, function in _by_feature(transform, specs).items():
            name = "/".join(path)
            plan, rest, accounts[f"transform of {name!r}"] = split_feature(specs.get(path), function)
            if plan:
                plans[path] = plan
            if rest is not None:
                calls.append(_Call(path, rest, name))
    elif transform is not None:
        raise TypeError(f"transform must be a callable, or a dict of them by feature; got {transform!r}.")
    user_code = UserCode(calls, records, seeded=seeded) if calls else None
    if isinstance(features, Mapping):
        return Division(SpecSchema(specs, plans), user_code, accounts)
    return Division(OpenSchema() if features is None else Schema(), user_code, accounts)


class Work:
    """What a dataset does with its records. It follows changes to the transform."""

    def __init__(self, records: Records, features: Any, transform: Any, *, seeded: bool) -> None:
        self.features, self.transform = features, transform
        self._records, self._seeded = records, seeded
        self._divided = snapshot(transform), _divide(records, features, transform, seeded)

    def division(self) -> Division:
        settings = snapshot(self.transform)
        if settings != self._divided[0]:
            self._divided = settings, _divide(self._records, self.features, self.transform, self._seeded)
        return self._divided[1]

    def applied_to(self, source: Source) -> Source:
        """The same object, unless the transform has changed since that was made."""
        schema, user_code, _ = self.division()
        return source if source.schema is schema else dataclasses.replace(source, schema=schema, transform=user_code)

    def account(self) -> list[str]:
        """Lines that say what is fused."""
        texts = (f"{place}: {account}" for place, account in self.division().accounts.items())
        return [printable(line) for text in texts for line in text.split("\n")]
