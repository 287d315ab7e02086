"""CSV and TSV files as people save them, read as rows of text."""

from __future__ import annotations

import codecs
import collections
import csv
import gzip
import io
import itertools
import os
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

from .._util.limits import RECORD_BYTES
from ..errors import RecordError, plural, printable
from ..storage.files import display_name

_DELIMITERS = ",\t;|"
_SNIFFED_LINES = 200
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FILES = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a Parquet file",
}
_BLANKS = " \t\r\n\xa0\u200b\ufeff\x1a"
_NUMBER = re.compile(r"[+-]?[\d.,]*\d")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


class CsvFile:
    """Finds the encoding, the delimiter and the header. It may be iterated many times, for (line, cells) pairs."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        delimiter: str | None = None,
        encoding: str | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self._path, self.name = os.fspath(path), display_name(os.fspath(path))
        self._encoding = self._sniff_encoding(encoding)
        lines = list(itertools.islice(self._lines(), _SNIFFED_LINES))
        stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's hint
        self.delimiter = delimiter or (stated[1] if stated else max(_DELIMITERS, key=lambda one: _fit(lines, one)))
        self._first_line = 2 if stated else 1
        self.names = list(names) if names else self._read_header()
        repeated = [name for name, count in collections.Counter(self.names).items() if count > 1]
        if repeated:
            raise self.error(None, f"two columns are called {repeated[0]!r}. Rename one")

    def error(self, line: int | None, problem: str) -> RecordError:
        return RecordError(f"{self.name}{'' if line is None else f', line {line}'}: {problem}.")

    def _open(self) -> IO[bytes] | gzip.GzipFile:
        with open(self._path, "rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        return gzip.open(self._path) if packed else open(self._path, "rb")

    def _sniff_encoding(self, given: str | None) -> str:
        with self._open() as file:
            head = file.read(4096)
        for signature, kind in _OTHER_FILES.items():
            if head.startswith(signature):
                raise self.error(
                    None, f"this is {kind}, not CSV. Save it as CSV, or load it with pandas and pass the frame"
                )
        if marked := next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None):
            return marked
        if not given and head.count(0) > len(head) // 4:
            return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        return given or "utf-8-sig"

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), self._encoding, "surrogateescape", newline=None) as text:
            try:
                for number, line in enumerate(text, 1):
                    if not line.isascii() and re.search("[\udc80-\udcff]", line):
                        raise self.error(
                            number,
                            f"this is not {self._encoding.removesuffix('-sig')} text. "
                            "Save it as UTF-8, or name its encoding, as in encoding='cp1252' (--encoding)",
                        )
                    if "\0" in line:
                        raise self.error(number, "it holds a NUL byte, so it is damaged or not text")
                    yield line
            except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error(None, f"it is cut short or damaged ({error})") from None

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(max(csv.field_size_limit(), min(RECORD_BYTES.value, 2**31 - 1)))
        reader, line = csv.reader(self._lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True), 1
        try:
            for cells in reader:
                if line >= self._first_line and any(cells := [cell.strip(_BLANKS) for cell in cells]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.error(
                line, f"a quotation mark is not closed, or text follows one ({error}). Double each quote inside a value"
            ) from None

    def _read_header(self) -> list[str]:
        rows = list(itertools.islice(self._rows(), _SNIFFED_LINES))
        if not rows:
            raise self.error(None, "the file is empty")
        widest = max(sum(map(bool, cells)) for _, cells in rows)
        titles = list(
            itertools.takewhile(
                lambda row: widest > 2 * sum(map(bool, row[1])) or (widest > 1 and not any(row[1][1:])), rows
            )
        )
        line, names = rows[len(titles)]
        if titles:
            warnings.warn(
                f"{self.name}: the header was found on line {line}, below the title {titles[0][1][0][:60]!r}.",
                stacklevel=4,
            )
        while not names[-1]:
            names.pop()
        if any(_NUMBER.fullmatch(name) for name in names) and names != list(map(str, range(len(names)))):
            raise self.error(
                line,
                f"this looks like data, not a header: {printable(names[:6])}. Name the columns with names= (--names)",
            )
        if not all(names) and any(
            any(cell for cell, name in zip(cells, names, strict=False) if not name) for _, cells in rows
        ):
            raise self.error(
                line,
                f"column {names.index('') + 1} has no name. "
                "Give it one; pandas leaves its index unnamed unless index=False",
            )
        self._unnamed = [place for place, name in enumerate(names) if not name]
        self._first_line = line + 1
        return [name for name in names if name]

    _unnamed: Sequence[int] = ()

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width, row = len(self.names) + len(self._unnamed), None
        for row in self._rows():
            line, cells = row
            if len(cells) < width or any(cells[width:]) or any(cells[place] for place in self._unnamed):
                raise self.error(
                    line,
                    f"it has {plural(len(cells), 'cell')}, and the table has {plural(width, 'column')}. "
                    f"Complete or remove the line, or quote values that hold {self.delimiter!r}",
                )
            cells = (
                [cell for place, cell in enumerate(cells[:width]) if place not in self._unnamed]
                if self._unnamed
                else cells[:width]
            )
            if cells == self.names:
                raise self.error(line, "it repeats the column names. Remove the line")
            yield line, cells
        if row and _SUMMARY.fullmatch(next(filter(None, row[1]))):
            raise self.error(row[0], "it looks like a row of totals. Remove it; if it is data, move it up")


def _fit(lines: list[str], delimiter: str) -> tuple[bool, int, int]:
    """Best is the delimiter that splits the most lines into the same number of cells."""
    try:
        widths = collections.Counter(
            len(cells) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if cells
        )
    except csv.Error:
        return False, 0, 0
    width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
    return width > 1, count, width
