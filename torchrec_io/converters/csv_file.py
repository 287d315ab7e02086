"""The header and rows of a CSV or TSV file, as Python's `csv` reader parses them."""

from __future__ import annotations

import collections
import contextlib
import csv
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._util.limits import RECORD_BYTES
from ..errors import plural, printable
from .table_file import TableFile

BLANKS = " \t\r\n\xa0\u200b\ufeff\x1a"
_SNIFFED_LINES = 200
_NUMBER = re.compile(r"[+-]?[\d.,]*\d")
_YEAR = re.compile(r"(1[7-9]|2[01])\d\d")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_IF_PLAIN = "If the marks are plain text, pass quoted=False (--no-quotes)"

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


@contextlib.contextmanager
def long_cells() -> Iterator[None]:
    """The csv module has one limit for the whole process."""
    before = csv.field_size_limit(min(RECORD_BYTES.value, 2**31 - 1))
    try:
        yield
    finally:
        csv.field_size_limit(before)


class CsvFile(TableFile):
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        delimiter: str | None = None,
        quoted: bool | None = None,
        encoding: str | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(path, encoding)
        if self.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise self.error(None, "this is an Excel workbook or a zip archive. Save it as CSV, or unpack it")
        self._quoted = quoted
        lines = list(itertools.islice(self.lines(), _SNIFFED_LINES))
        stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's hint
        self.delimiter = delimiter or (stated[1] if stated else max(",\t;|", key=lambda one: self._fit(lines, one)))
        self._first_line = 2 if stated else 1
        stripped = ((line, _stripped(cells)) for line, cells in self._parsed())
        top = list(itertools.islice((row for row in stripped if any(row[1])), _SNIFFED_LINES))
        if not top:
            raise self.error(None, "the file is empty")
        self._header = list(names) if names else self._find_header(top)
        self._first_line = next((line + 1 for line, cells in top[:1] if cells == self._header), self._first_line)
        self.names = list(filter(None, self._header))
        if repeated := [name for name, count in collections.Counter(self.names).items() if count > 1]:
            raise self.error(None, f"two columns are called {repeated[0]!r}. Rename one")

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool) -> Any:
        quote = None if self._quoted is False else '"'
        return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)

    def _fit(self, lines: list[str], delimiter: str) -> tuple[bool, int, int]:
        """Best is the delimiter that splits the most lines into the same number of cells."""
        try:
            widths = collections.Counter(map(len, filter(None, self._reader(lines, delimiter, strict=False))))
        except csv.Error:
            return False, 0, 0
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return width > 1, count, width

    def _parsed(self) -> Iterator[Row]:
        lines, as_written = itertools.tee(self.lines())
        reader, line = self._reader(lines, self.delimiter, strict=True), 1
        try:
            for cells in reader:
                own_lines = list(itertools.islice(as_written, reader.line_num + 1 - line))
                if len(own_lines) > 1 and self._quoted is None and self._are_rows(own_lines):
                    problem = f"quotation marks join lines {line} to {reader.line_num}, which each look like a row"
                    raise self.error(line, f"{problem}. {_IF_PLAIN}; if they are one row, quoted=True (--quotes)")
                if line >= self._first_line:
                    yield line, _stripped_outside_quotes(cells, "" if self._quoted is False else "".join(own_lines))
                line = reader.line_num + 1
        except csv.Error as error:
            problem = f"a quotation mark is not closed, or text follows one ({error})"
            raise self.error(line, f"{problem}. {_IF_PLAIN}; otherwise double each quote inside a value") from None

    def _are_rows(self, lines: list[str]) -> bool:
        """Prose has commas of its own, so there the lines must also have numbers in the same columns."""
        rows = [_stripped(line.split(self.delimiter)) for line in lines if line.strip(BLANKS)]
        if self.delimiter not in ",;":
            return len(set(map(len, rows))) == 1 and len(rows) > 1 and len(rows[0]) > 1
        [has_number, *others] = {tuple(bool(_NUMBER.fullmatch(cell)) for cell in cells) for cells in rows}
        return any(has_number) and not others

    def _below_title(self, top: list[Row]) -> list[Row]:
        widest = max(sum(map(bool, cells)) for _, cells in top)
        is_title = [widest > 2 * sum(map(bool, cells)) or (widest > 1 and not any(cells[1:])) for _, cells in top]
        rows = top[is_title.index(False) :]
        if is_title[0]:
            found = f"the table was found on line {rows[0][0]}, below the title {top[0][1][0][:60]!r}"
            warnings.warn(f"{self.name}: {found}.", stacklevel=5)
        return rows

    def _find_header(self, top: list[Row]) -> list[str]:
        (line, names), *below = self._below_title(top)
        while not names[-1]:
            names.pop()
        numbers = [name for name in names if _NUMBER.fullmatch(name)]
        if numbers and names != list(map(str, range(len(names)))) and not _are_year_names(numbers, names, below):
            advice = "Name the columns with names= (--names); a first line of those very names is then the header"
            raise self.error(line, f"this looks like data, not a header: {printable(names[:6])}. {advice}")
        self._first_line = line + 1
        return names

    def rows(self) -> Iterator[Row]:
        """Each has a cell for each of `names`. A blank line has none, and spaces inside quotes are kept."""
        header, last = self._header, (0, "")
        for line, cells in self._parsed():
            values = _stripped(cells)
            if not any(values) and len(cells) < len(header):
                yield line, [""] * len(self.names) if len(cells) > 1 else []
                continue
            if len(cells) < len(header) or any(values[len(header) :]):
                problem = f"it has {plural(len(cells), 'cell')}, and the table has {plural(len(header), 'column')}"
                advice = f"Complete or remove the line, or quote values that hold {self.delimiter!r}"
                raise self.error(line, f"{problem}. {advice}")
            if "" in header and (unnamed := [at for at, name in enumerate(header, 1) if values[at - 1] and not name]):
                advice = "Give it one; pandas leaves its index unnamed unless index=False"
                raise self.error(line, f"column {unnamed[0]} has a value and no name. {advice}")
            if values[: len(header)] == header:
                raise self.error(line, "it repeats the column names. Remove the line")
            last = (line, next(filter(None, values))) if any(values) else last
            yield line, list(itertools.compress(cells, header))
        if _SUMMARY.fullmatch(last[1]):
            raise self.error(last[0], "it looks like a row of totals. Remove it; if it is data, move it up")

    def __iter__(self) -> Iterator[Row]:
        """The rows that say something, with no spaces around any cell."""
        return ((line, values) for line, cells in self.rows() if any(values := _stripped(cells)))


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip(BLANKS) for cell in cells]


def _stripped_outside_quotes(cells: list[str], text: str) -> list[str]:
    """The reader does not say which cells were quoted, so each is looked up in the row's text."""
    values, start = _stripped(cells), 0
    for place, cell in enumerate(cells if values != cells and '"' in text else ()):
        while text.startswith(" ", start):
            start += 1
        if text.startswith('"', start):
            values[place] = cell
            start += cell.count('"') + 2
        start += len(cell) + 1
    return values


def _are_year_names(numbers: list[str], names: list[str], below: list[Row]) -> bool:
    """Whether they are several years in order, above values that are not all years too."""
    are_years = len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers))
    if not are_years or sorted(set(numbers)) not in (numbers, numbers[::-1]):
        return False
    under = (cell for _, cells in below for name, cell in zip(names, cells, strict=False) if cell and name in numbers)
    return not all(map(_YEAR.fullmatch, under))
