"""The names that a pattern such as `data-%05d` or `train-%05d-of-%05d` stands for."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from ..storage.files import Store, find_file, read_optional

_FIELD = r"%(?:0\d+)?d"
_WITH_TOTAL = re.compile(rf"(.*)({_FIELD})([-_.]?of[-_.]?)({_FIELD})(.*)", re.DOTALL)
_WITHOUT_TOTAL = re.compile(rf"(.*)({_FIELD})()()(.*)", re.DOTALL)


class ExistingShards(NamedTuple):
    own: list[str]
    alike: list[str]  # they fit the pattern, but may be another's: t11000 is also t1%03d's shard 1,000


class ShardNames:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._folder, self._name = os.path.split(pattern)
        match = _WITH_TOTAL.fullmatch(self._name) or _WITHOUT_TOTAL.fullmatch(self._name)
        parts = match.groups() if match else (self._name, "", "", "", "")
        self._before, self._number, self._between, self._total, self._after = parts
        self.is_numbered, self.has_total = bool(self._number), bool(self._total)
        # Then a number that outgrows its field gives the names of the next pattern in a series.
        self.follows_digit = self.is_numbered and self._before[-1:].isdigit()
        self._capacity: int = 10 ** len(self._number % 0) if self._number else 1

    def beside(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def path(self, number: int, total: int) -> str:
        if not self.is_numbered:
            return self.pattern
        total_text = self._total % total if self.has_total else ""
        return self.beside(self._before + self._number % number + self._between + total_text + self._after)

    @property
    def count_path(self) -> str:
        """A file that says how many shards there are, where their names do not tell which are the pattern's."""
        return self.beside(f".{self._name}.count")

    def needs_count(self, total: int) -> bool:
        return self.follows_digit and not self.has_total and total > self._capacity

    def existing(self, store: Store) -> ExistingShards:
        if not self.is_numbered:
            return ExistingShards([self.pattern] if find_file(store, self.pattern) else [], [])
        found = self._fitting(store)
        if self.has_total:
            return ExistingShards([path for number, total, path in found if number < total], [])
        numbers, stop = {number for number, _, _ in found}, self._capacity
        if not self.follows_digit:
            while stop - 1 in numbers and stop in numbers:
                stop += 1
        elif count := read_optional(store, self.count_path):
            stop = max(stop, int(count))
        own = [path for number, _, path in found if number < stop]
        return ExistingShards(own, [path for number, _, path in found if number >= stop])

    def _fitting(self, store: Store) -> list[tuple[int, int, str]]:
        """Each file's number, total and path."""
        before, between, after = map(re.escape, (self._before, self._between, self._after))
        fits = re.compile(f"{before}([0-9]+){between}({'[0-9]+' if self.has_total else ''}){after}")
        found = []
        for file in store.glob(f"{glob.escape(self.beside(self._before))}*{glob.escape(self._after)}"):
            name = os.path.basename(file.path)
            if match := fits.fullmatch(name):
                number, total = int(match[1]), int(match[2] or 0)
                if self.path(number, total) == self.beside(name):
                    found.append((number, total, self.beside(name)))
        return sorted(found)
