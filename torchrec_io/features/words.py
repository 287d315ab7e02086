"""Strings to numbers: by a vocabulary, and otherwise by hash."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._util.arrays import Array
from .._util.spans import Spans
from ..records.patterns import normalize_path
from ..storage.files import display_name, read
from ..storage.stores import store_for
from .farmhash import fingerprint


def as_word(word: Any) -> bytes:
    if not isinstance(word, str | bytes):
        raise TypeError(f"A word must be text or bytes; got {word!r}.")
    return word.encode(errors="surrogateescape") if isinstance(word, str) else word


def _fingerprints(words: Sequence[bytes]) -> Array:
    if not _native.records:
        return np.fromiter(map(fingerprint, words), np.uint64, len(words))
    hashes = np.empty(len(words), np.uint64)
    _native.records.fingerprints(*Spans.of(words), hashes)
    return hashes


class Words(NamedTuple):
    """As the structure of that name in records.h. A vocabulary's words are known by their 64-bit hashes."""

    buckets: int
    first_bucket: int = 0
    shift: int = 0
    slots: bytes = b""

    def numbers_of(self, words: Sequence[bytes]) -> Array:
        slots, numbers = np.frombuffer(self.slots, np.uint64).reshape(-1, 2), []
        for hashed in map(fingerprint, words):
            slot = hashed >> self.shift
            while slot < len(slots) and slots[slot, 1] and int(slots[slot, 0]) != hashed:
                slot += 1
            is_known = slot < len(slots) and slots[slot, 1]
            numbers.append(int(slots[slot, 1]) - 1 if is_known else self.first_bucket + hashed % self.buckets)
        return np.array(numbers, np.int64)


def _lines_of(path: str | os.PathLike[str]) -> list[str]:
    path = normalize_path(path)
    store = store_for(path, None)
    if (file := store.info(path)) is None:
        raise IsADirectoryError(errno.EISDIR, "A vocabulary is a file with one word on each line", display_name(path))
    text = read(store.open(file)).decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise ValueError(f"{file.name} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    ending = "\n" if "\n" in text else "\r"  # beside line feeds, TensorFlow takes a lone CR for part of a word
    lines = text.replace("\r\n", "\n").rstrip("\r\n").split(ending)
    if "" in lines:
        raise ValueError(f"Line {lines.index('') + 1} of {file.name} is empty. Remove it, or give the words as a list.")
    return lines


def vocabulary_of(given: Iterable[str | bytes] | str | os.PathLike[str], buckets: int) -> Words:
    if isinstance(given, set | frozenset):
        raise TypeError("A set has no order, so its words would get other numbers in each run. Pass a sorted list.")
    if isinstance(given, dict) and list(given.values()) != list(range(len(given))):
        raise TypeError("A word's number is its place in the vocabulary. Pass sorted(words, key=words.get).")
    words = list(map(as_word, _lines_of(given) if isinstance(given, str | os.PathLike) else given))
    hashes = _fingerprints(words)
    order = np.argsort(hashes, kind="stable")
    hashes, counting = hashes[order], np.arange(len(words))
    if len(repeated := np.flatnonzero(hashes[1:] == hashes[:-1])):
        first, second = order[repeated[0] :][:2].tolist()
        raise ValueError(f"The vocabulary has {words[first]!r} twice, as words {first} and {second}. Remove one.")
    shift = 63 - len(words).bit_length()
    # Each takes its own slot, or the one after its predecessor's.
    places = np.maximum.accumulate((hashes >> np.uint64(shift)).astype(np.int64) - counting) + counting
    slots = np.zeros((places.max(initial=-1) + 1, 2), np.uint64)
    slots[places, 0], slots[places, 1] = hashes, order + 1
    return Words(buckets, len(words), shift, slots.tobytes())
