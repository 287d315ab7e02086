"""A JSON Lines file as Arrow batches. Importing this needs pyarrow.

Python's reader parses it. pyarrow's own takes dates for timestamps, rounds large integers, and when it streams, fixes
the types at the first block.
"""

from __future__ import annotations

import collections
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .arrow_sources import Batches
from .table_file import TableFile, in_parts_of

_MOST_KEYS = 10_000  # each record stores every key, so objects that are keyed by data would fill the disk
_DEEPEST = 32
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}
_ARROW_TYPES: dict[type | None, Any] = {
    None: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
}


class _BadLineError(Exception):
    """Holds the cause and the fix."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise _BadLineError(f"an object has the key {key!r} twice. Rename or remove one")
    return members


class _JsonField:
    """What all lines hold at one place."""

    def __init__(self, name: str, depth: int, types: Mapping[str, str], names: set[str]) -> None:
        self.name, self._depth, self.types, self.names = name, depth, types, names
        self._given = types.get(name)
        self._kind: type | None = str if self._given == "text" else None
        self._first_line = ""
        self.members: dict[str, _JsonField] = {}  # a list's items are under ""

    def misfit(self, problem: str) -> _BadLineError:
        advice = f"Correct it, or keep the column as text with types={{{self.name!r}: 'text'}} (--type)"
        return _BadLineError(f"column {self.name!r} {problem}. {advice}" if self._depth else f"the file {problem}")

    def _member(self, key: str) -> _JsonField:
        if key not in self.members:
            name = f"{self.name}/{key}" if self._depth and self._kind is dict else key or self.name
            self.names.add(name)
            if len(self.names) > _MOST_KEYS or self._depth > _DEEPEST:
                raise self.misfit(f"has more than {_MOST_KEYS:,} keys or {_DEEPEST} levels")
            self.members[key] = _JsonField(name, self._depth + 1, self.types, self.names)
        return self.members[key]

    def add(self, value: Any, line: str) -> None:
        kind = type(value)
        if value is None or self._given == "text":
            return
        if self._kind is None:
            self._kind, self._first_line = kind, line
        elif _KINDS[kind] != _KINDS[self._kind]:
            raise self.misfit(f"holds {_KINDS[kind]}, and {_KINDS[self._kind]} on {self._first_line}")
        if kind is float and math.isinf(value):
            raise _BadLineError(f"column {self.name!r} holds a number too large for any float. Put it in quotes")
        if kind is float or (kind is int and self._given == "float"):
            self._kind = float
        elif kind is int and not -(2**63) <= value < 2**63:
            raise self.misfit("holds a number that is no int64")
        elif kind is dict:
            for key, member in value.items():
                self._member(key).add(member, line)
        elif kind is list:
            items = self._member("")
            is_plain = set(map(type, value)) == {items._kind} and items._kind in (int, float, str)
            for item in (min(value), max(value)) if is_plain else value:
                items.add(item, line)

    def arrow_type(self) -> Any:
        if self._kind is dict:
            return pa.struct({key: member.arrow_type() for key, member in self.members.items()})
        return pa.list_(self.members[""].arrow_type()) if self._kind is list else _ARROW_TYPES[self._kind]

    def as_given(self, value: Any) -> Any:
        """With the values that `types` names as text or floats."""
        if value is None:
            return None
        if self._given == "text":
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if self._kind is dict:
            return {key: self.members[key].as_given(member) for key, member in value.items()}
        if self._kind is list:
            return list(map(self.members[""].as_given, value))
        return float(value) if self._given == "float" and self._kind is float else value


def _lines(file: TableFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        if text := line.strip().removeprefix("\ufeff"):  # files that were joined keep their byte order marks
            yield number, text


def _survey(file: TableFile, root: _JsonField) -> int:
    """Reads every line, since a key or a fraction may first appear on the last. Returns how many there are."""
    # NaN and Infinity count as any float here, so an infinity that is left is a number that overflowed.
    decoder, rows = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=lambda _: 0.0), 0
    advice = (
        "JSON Lines has one whole object on each line; `jq -c '.[]'` makes that of an array, and `jq -c .` of others"
    )
    for line, text in _lines(file):
        try:
            record = decoder.decode(text)
            if not isinstance(record, dict):
                raise _BadLineError(f"this is no JSON object. {advice}")
            root.add(record, f"line {line} of {file.name}")
        except _BadLineError as error:
            raise file.error(line, str(error)) from None
        except (ValueError, RecursionError) as error:
            raise file.error(line, f"this is not JSON ({getattr(error, 'msg', error)}). {advice}") from None
        rows += 1
    return rows


def batches_of_json(files: Sequence[TableFile], types: Mapping[str, str], part_bytes: int) -> list[Batches]:
    root = _JsonField("", 0, types, set())
    counts = [_survey(file, root) for file in files]
    if not any(counts):
        raise files[0].error(None, "the file is empty")
    return [_batches(file, root, rows, part_bytes) for file, rows in zip(files, counts, strict=True)]


def _batches(file: TableFile, root: _JsonField, rows: int, part_bytes: int) -> Batches:
    schema = pa.schema(list(root.arrow_type()))

    def array_of(part: list[tuple[int, str]], records: list[Any], field: Any) -> Any:
        member = root.members[field.name]
        values = [record.get(field.name) for record in records]
        try:
            return pa.array(list(map(member.as_given, values)) if root.types else values, field.type)
        except (pa.ArrowException, UnicodeError, OverflowError) as error:
            for row in range(len(part)) if len(part) > 1 else ():  # one of them raises, with its line
                array_of(part[row : row + 1], records[row : row + 1], field)
            if isinstance(error, UnicodeError):
                raise file.error(part[0][0], f"column {field.name!r} holds half a surrogate pair. Remove it") from None
            raise file.error(part[0][0], str(member.misfit(f"holds a number that no float can ({error})"))) from None

    def batches() -> Iterator[Any]:
        for part in in_parts_of(part_bytes, _lines(file), lambda row: 2 * len(row[1]) + 16 * len(root.names)):
            records = [json.loads(text) for _, text in part]
            yield pa.record_batch([array_of(part, records, field) for field in schema], schema=schema)

    def place_of(row: int) -> str:
        return f"line {next(itertools.islice(_lines(file), row, None))[0]}"

    return Batches(schema, batches(), rows, file.name, place_of, is_text=True, path=file.path)
