"""A CSV file's cells as typed columns. Where the text could mean two things, it is an error, not a guess."""

from __future__ import annotations

import collections
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from .._util.checks import check_choice
from ..errors import RecordError, plural, printable
from .csv_file import BLANKS, CsvFile, Row
from .rounding import Rounding
from .table_file import check_types, in_parts_of

_TYPES = ("int", "float", "text", "hex")
NO_NUMBER = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\\n"})
# The first form that fits a cell counts. A code is a number with leading zeros, such as a postcode.
_FORMS = re.compile(
    r"""(?P<int>[+-]?(0|[1-9][0-9]*))
    |(?P<code>0[0-9]+)
    |(?P<grouped>[+-]?[1-9][0-9]{0,2}\.[0-9]{3})
    |(?P<float>(?i:[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)))
    |(?P<date>\d{1,4}\.\ ?\d\d?\.\ ?\d{1,4}\.?(\ [\d.]+)?|([^.]*\.){3}.*)
    |(?P<formatted>[-+−–('="\ ]*([$€£¥]|[A-Z]{3}\ )?\s?[-−]?\d[\d.,'’\s]*([eE][+-]?\d+)?([%$€£¥]|\ [A-Z]{3})?[)"-]?)""",
    re.VERBOSE,
)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]+)?")
_DOUBTS = {
    "text": "among numbers. Correct it, or list it in missing= (--missing)",
    "formatted": "which is no plain number. Remove units and separators, or for commas pass decimal=',' (--decimal)",
    "grouped": "where the point may mark decimals or thousands. Name the decimal mark with decimal= (--decimal)",
}


def form_of(cell: str) -> str:
    match = _FORMS.fullmatch(cell)
    return str(match.lastgroup) if match and match.lastgroup != "date" else "text"


def _error(table: CsvFile, line: int, cell: str, name: str, problem: str) -> RecordError:
    advice = f"To keep the column as text, pass types={{{name!r}: 'text'}} (--type)"
    return table.error(line, f"column {name!r} holds {cell[:60]!r}, {problem}. {advice}")


class TypedColumns:
    """Of all the files of one table."""

    def __init__(
        self, tables: Sequence[CsvFile], types: Mapping[str, str], missing: Collection[str], decimal: str | None
    ) -> None:
        names = tables[0].names
        check_types(types, names, _TYPES)
        check_choice("decimal", decimal, (None, ".", ","))
        self._tables, self._missing, self._decimal = tables, {"", *missing}, decimal
        self._keeps_empty_rows = "" in missing
        counts = {name: collections.Counter[str]() for name in names if name not in types}
        self.rows = sum(self._count_forms(table, counts) for table in tables)
        if not self.rows:
            raise tables[0].error(None, "it has a header and no rows")
        self._types = {name: types.get(name) or self._infer(name, counts[name]) for name in names}

    def _count_forms(self, table: CsvFile, counts: Mapping[str, collections.Counter[str]]) -> int:
        if set(table.names) != set(self._tables[0].names):
            problem = f"its columns are {printable(table.names)}, and not those of {self._tables[0].name}"
            raise table.error(None, f"{problem}. If the parts have no header, pass names= (--names)")
        by_place, rows = {table.names.index(name): forms for name, forms in counts.items()}, 0
        for line, cells in self._rows(table, warn=True):
            values = [cell.strip(BLANKS) for cell in cells]
            if not rows and any(values) and all(self._form(value) == "null" for value in values):
                problem = f"{table.name}, line {line} holds no values"
                warnings.warn(f"{problem}. If it is a row of units, remove it.", stacklevel=6)
            rows += 1
            for place, forms in by_place.items():
                forms[self._form(values[place])] += 1
        return rows

    def _rows(self, table: CsvFile, warn: bool = False) -> Iterator[Row]:
        """A row of empty cells may be a spreadsheet's spacer or a record of nulls, so the user is told."""
        left_out = among_data = first = 0
        for line, cells in table.rows():
            if not cells and len(table.names) > 1:
                continue
            if any(cells) or self._keeps_empty_rows:
                among_data = left_out
                yield line, cells or [""]
            else:
                left_out, first = left_out + 1, first or line
        if warn and among_data:
            problem = f"{table.name}: left out {plural(among_data, 'empty row')}, the first on line {first}"
            warnings.warn(f"{problem}. To keep such rows as nulls, pass missing=[''] (--missing '').", stacklevel=7)

    def _as_number(self, cell: str) -> str:
        if self._decimal != ",":
            return cell
        return cell.replace(".", "" if _THOUSANDS.fullmatch(cell) else " ").replace(",", ".")

    def _form(self, cell: str) -> str:
        if cell in self._missing or cell.lower() in NO_NUMBER:
            return "null"
        form = form_of(cell)
        if self._decimal == "," and form in ("grouped", "float", "formatted"):
            form = form_of(self._as_number(cell))
            return {"int": "int", "grouped": "float", "float": "float"}.get(form, "formatted")
        return form

    def _infer(self, name: str, counts: collections.Counter[str]) -> str:
        floats = counts["float"] + counts["grouped"]
        numbers = counts["int"] + counts["formatted"] + floats
        if numbers <= counts["text"] + counts["code"] or (counts["code"] and not floats):
            return "text"
        may_be_thousands = self._tables[0].delimiter == ";" and not self._decimal and not counts["float"]
        for form, doubt in _DOUBTS.items():
            if counts[form] and (form != "grouped" or may_be_thousands):
                cells = ((table, line, row[table.names.index(name)]) for table in self._tables for line, row in table)
                raise _error(*next(found for found in cells if self._form(found[2]) == form), name, doubt)
        return "float" if floats else "int"

    def _value(self, table: CsvFile, line: int, cell: str, name: str) -> Any:
        kind, bare = self._types[name], cell.strip(BLANKS)
        if kind == "text":
            return None if cell in self._missing or (bare and bare in self._missing) else cell
        if cell in self._missing or bare in self._missing or bare.lower() in NO_NUMBER:
            return None
        try:
            if kind == "float":
                return float(self._as_number(bare))
            value = int(bare, 16) if kind == "hex" else int(re.sub(r"\.0*$", "", self._as_number(bare)))
            if -(2**63) <= value < 2**63:
                return value
        except ValueError:
            pass
        raise _error(table, line, cell, name, f"which is no {'float' if kind == 'float' else 'int64'}. Correct it")

    def _columns(self, table: CsvFile, part: list[Row], rounding: Rounding) -> dict[str, Any]:
        columns = {}
        for place, name in enumerate(table.names):
            values = [self._value(table, line, cells[place], name) for line, cells in part]
            columns[name] = rounding.column(name, values, lambda row: f"{table.name}, line {part[row][0]}")
        return columns

    def parts(self, part_bytes: int, rounding: Rounding) -> Iterator[tuple[str, dict[str, Any]]]:
        """With the path of their file."""
        for table in self._tables:
            parts = in_parts_of(part_bytes, self._rows(table), lambda row: sum(map(len, row[1])) + 64 * len(row[1]))
            for part in parts:
                yield table.path, self._columns(table, part, rounding)
