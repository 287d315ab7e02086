"""Walking nested data."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

_PLAIN = frozenset((str, bytes, int, float, bool, type(None)))


def map_leaves(function: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """A copy with `function` applied wherever `is_leaf` holds. Containers and dataclasses keep their types."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if is_leaf(value):
        return function(value)
    if kind is dict:
        return {name: map_leaves(function, item, is_leaf) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item, is_leaf) for item in value]
        return kind(*items) if hasattr(value, "_fields") else kind(items)
    if isinstance(value, Mapping):
        return _like_mapping(value, {name: map_leaves(function, item, is_leaf) for name, item in value.items()})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        duplicate = copy.copy(value)  # not `replace`, which would run __post_init__ again
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(duplicate, field.name, map_leaves(function, getattr(value, field.name), is_leaf))
        return duplicate
    return value


def _like_mapping(original: Any, items: dict[Any, Any]) -> Any:
    if not isinstance(original, MutableMapping):
        try:
            return type(original)(items)
        except TypeError:
            return items
    duplicate = copy.copy(original)
    for name, item in items.items():
        duplicate[name] = item
    return duplicate


def leaves_in(value: Any, is_leaf: Callable[[Any], bool]) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(note, value, is_leaf)
    return found


def shallow_copy(original: Any) -> Any:
    """Unlike `copy.copy`, it does not go through the pickling hooks."""
    duplicate = object.__new__(type(original))
    duplicate.__dict__.update(original.__dict__)
    return duplicate
