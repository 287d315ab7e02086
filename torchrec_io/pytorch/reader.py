"""Record numbers to samples: what both datasets do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from ..errors import CorruptRecordError, FeatureError, ImageError
from ..features.columns import FeaturePath, Objects
from ..features.decoders import Context
from ..features.schema import OpenSchema, Schema, SpecSchema, decode_payloads, flatten
from ..order.permutation import Use, derive_key, random_bits
from ..records.payloads import Payloads
from ..records.reads import read_payloads
from ..records.shard_set import DAMAGE_ADVICE, ShardSet
from .fusion import fuse
from .randomness import generators_preserved, seed_generators
from .samples import Batch, Rules


class Decoded(NamedTuple):
    batch: Batch
    numbers: Array
    make_seeds: Callable[[], Array]
    damage: dict[int, CorruptRecordError]  # by row of the request
    rows: Array | None  # with damage: the row of `batch` for each row of the request


@dataclass
class _MessageParser:
    message_class: Any

    def __call__(self, payload: bytes) -> Any:
        from google.protobuf.message import DecodeError

        try:
            return self.message_class.FromString(payload)
        except DecodeError:
            raise _NotThatMessageError(self.message_class.__name__) from None


class _NotThatMessageError(Exception):
    pass


class Reader:
    """`decode` runs our code only and may run on any thread. `transform` runs the user's."""

    def __init__(self, shards: ShardSet, features: Any, transform: Any) -> None:
        self.shards = shards
        self.specs: dict[FeaturePath, Any] = dict(flatten(features)) if isinstance(features, Mapping) else {}
        self._parse: Callable[[bytes], Any] | None = None
        self._whole = transform if callable(transform) else None
        self._by_path = self._resolve(transform) if isinstance(transform, Mapping) else {}
        if not (transform is None or self._whole is not None or isinstance(transform, Mapping)):
            raise TypeError(f"transform must be a callable, or a dict of them by feature; got {transform!r}.")
        fused = {}
        for path, function in list(self._by_path.items()):
            fused[path], rest = fuse(self.specs.get(path), function)
            if rest is None:
                del self._by_path[path]
            else:
                self._by_path[path] = rest
        if features is None:
            self._schema: Schema = OpenSchema()
        elif isinstance(features, Mapping):
            self._schema = SpecSchema(self.specs, fused)
        elif callable(features):
            self._schema = Schema()
            self._parse = (
                None if features is bytes else _MessageParser(features) if hasattr(features, "FromString") else features
            )
        else:
            raise TypeError(
                f"features must be a dict of specs, None, bytes, a message class or a function; got {features!r}."
            )
        self.rules = Rules(self._schema.rules, self._schema.other_rule)
        self.has_user_code = bool(self._parse is not None or self._whole is not None or self._by_path)
        self.has_images = any(rule.image for rule in self.rules.by_path.values())

    def _resolve(self, transform: Mapping[str, Any]) -> dict[FeaturePath, Callable[[Any], Any]]:
        known = {"/".join(path[:depth]): path[:depth] for path in self.specs for depth in range(1, len(path) + 1)}
        resolved = {}
        for path, function in flatten(transform):
            if self.specs and "/".join(path) not in known:
                raise ValueError(f"transform names {'/'.join(path)!r}, which is not among the features {list(known)}.")
            if not callable(function):
                raise TypeError(f"The transform of {'/'.join(path)!r} must be callable; got {function!r}.")
            resolved[known.get("/".join(path), path)] = function
        return resolved

    def decode(
        self, numbers: Array, valid: Array, seeds_of: Callable[[Array], Array], payloads: Payloads | None = None
    ) -> Decoded:
        parser = self._schema.parser
        if payloads is None and parser and (stored := parser.parse_from_files(self.shards, numbers)):
            context = Context(
                numbers, lambda: read_payloads(self.shards, numbers), valid, lambda: seeds_of(numbers), stored
            )
            batch = Batch(decode_payloads(self._schema, context, self.shards), len(numbers), self.rules)
            return Decoded(batch, numbers, context.make_seeds, {}, None)
        return self._decode_payloads(payloads or read_payloads(self.shards, numbers), valid, seeds_of)

    def _decode_payloads(self, payloads: Payloads, valid: Array, seeds_of: Callable[[Array], Array]) -> Decoded:
        numbers = payloads.numbers
        damage: dict[int, CorruptRecordError] = {}
        rows = kept = None
        if payloads.damage:
            sound = ~np.isin(numbers, list(payloads.damage))
            for row in np.flatnonzero(~sound).tolist():
                damage[row] = CorruptRecordError(f"{payloads.damage[numbers[row]]}. {DAMAGE_ADVICE}")
            kept, rows = np.flatnonzero(sound), np.cumsum(sound) - 1
            payloads, valid = payloads.take(kept), valid[kept]
        numbers = payloads.numbers
        context = Context(numbers, lambda: payloads, valid, lambda: seeds_of(numbers))
        columns = decode_payloads(self._schema, context, self.shards)
        for row, problem in context.bad_images.items():
            error = ImageError(
                f"{self.shards.describe(int(numbers[row]))}: {problem}.\nIf the image is damaged, `torchrec-io verify "
                "--images` lists all such, and IterableRecordDataset(on_error='skip') reads past them."
            )
            damage[row if kept is None else int(kept[row])] = error
            rows = np.arange(len(numbers)) if rows is None else rows
        return Decoded(Batch(columns, len(numbers), self.rules), numbers, context.make_seeds, damage, rows)

    def transform(self, decoded: Decoded, *, seeded: bool) -> Batch:
        batch = decoded.batch
        if not self.has_user_code:
            return batch
        unusable = (
            set()
            if decoded.rows is None
            else set(range(batch.size)) - set(np.delete(decoded.rows, list(decoded.damage)).tolist())
        )
        seeds = decoded.make_seeds() if seeded else None

        def apply(function: Callable[[Any], Any], name: str, value_at: Callable[[int], Any]) -> Objects:
            key = np.array([derive_key(Use.AUGMENTATION, name)], np.uint64)
            own_seeds = None if seeds is None else random_bits(seeds, key).tolist()
            results = []
            for row in range(batch.size):
                if own_seeds:
                    seed_generators(own_seeds[row])
                results.append(
                    None if row in unusable else self._call(function, value_at(row), int(decoded.numbers[row]))
                )
            return Objects(results)

        def replaced(path: FeaturePath, column: Objects) -> Batch:
            columns = batch.columns if path else {}
            return batch._replace(columns=columns | {path: column}, finished=batch.finished | {path})

        with generators_preserved() if seeded else contextlib.nullcontext():
            if self._parse is not None:
                batch = replaced((), apply(self._parse, "parse", batch.values))
            for path, function in self._by_path.items():
                if path in batch.columns:
                    batch = replaced(path, apply(function, "/".join(path), _Values(batch, path)))
                else:
                    batch = replaced((), apply(_Inside(path, function), "/".join(path), batch.values))
            if self._whole is not None:
                batch = replaced((), apply(self._whole, "", batch.values))
        return batch

    def _call(self, function: Callable[[Any], Any], value: Any, number: int) -> Any:
        try:
            return function(value)
        except _NotThatMessageError as error:
            raise FeatureError(
                f"{self.shards.describe(number)}: its payload is no {error} message. Pass features=bytes to see it."
            ) from None
        except _NoSuchFeatureError as error:
            raise FeatureError(f"{self.shards.describe(number)}: {error}") from None
        except StopIteration as error:  # a loader would take it for the end of the epoch
            raise RuntimeError(f"The transform raised StopIteration on {self.shards.describe(number)}.") from error
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f"While transforming {self.shards.describe(number)}.")
            raise


@dataclass
class _Values:
    batch: Batch
    path: FeaturePath

    def __call__(self, row: int) -> Any:
        return self.batch.value(self.path, row)


class _NoSuchFeatureError(Exception):
    pass


@dataclass
class _Inside:
    """Applies a function to one part of a sample."""

    path: FeaturePath
    function: Callable[[Any], Any]

    def __call__(self, sample: Any) -> Any:
        if not self.path:
            return self.function(sample)
        if not isinstance(sample, Mapping) or self.path[0] not in sample:
            found = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
            raise _NoSuchFeatureError(f"transform names {self.path[0]!r}, and the sample is {found}. Correct the name.")
        return {**sample, self.path[0]: _Inside(self.path[1:], self.function)(sample[self.path[0]])}
