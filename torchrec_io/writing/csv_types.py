"""The types of a CSV file's columns. Where the text could mean two things, it is an error, not a guess."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from ..errors import printable
from .csv_file import CsvFile

TYPES = ("int", "float", "text", "hex")
_NO_NUMBER = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "\\n"})
_INT = re.compile(r"[+-]?(0|[1-9][0-9]*)")
_CODE = re.compile(r"0[0-9]+")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_FORMATTED = re.compile(
    r"""[-+−–('=" ]*([$€£¥]|[A-Z]{3} )?\s?[-−]?\d[\d.,'’\s]*([eE][+-]?\d+)?([%$€£¥]| [A-Z]{3})?[)"-]?"""
)


class _Evidence:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(("int", "code", "float", "grouped", "formatted", "text", "marker"), 0)
        self.first: dict[str, tuple[int, str]] = {}

    def add(self, line: int, cell: str, number: str) -> None:
        if _INT.fullmatch(number):
            kind = "int"
        elif _FLOAT.fullmatch(number):
            kind = "code" if _CODE.fullmatch(number) else "grouped" if _GROUPED.fullmatch(cell) else "float"
        else:
            kind = (
                "marker"
                if cell.lower() in _NO_NUMBER
                else "formatted"
                if _FORMATTED.fullmatch(cell) and cell.count(".") < 3
                else "text"
            )
        if not self.counts[kind]:
            self.first[kind] = line, cell
        self.counts[kind] += 1


class TypedColumns:
    def __init__(self, table: CsvFile, types: Mapping[str, str], missing: Collection[str], decimal: str | None) -> None:
        for name, kind in types.items():
            if name not in table.names or kind not in TYPES:
                raise ValueError(
                    f"types needs columns among {printable(table.names)} and types among {list(TYPES)}; got "
                    f"{name!r}: {kind!r}."
                )
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
        self._table, self._missing, self._decimal = table, {"", *missing}, decimal
        evidence = {place: _Evidence() for place, name in enumerate(table.names) if name not in types}
        self.rows, first = 0, None
        for line, cells in table:
            self.rows += 1
            first = first or (line, cells)
            for place, column in evidence.items():
                if cells[place] not in self._missing:
                    column.add(line, cells[place], self._as_number(cells[place]))
        if first is None:
            raise table.error(None, "it has a header and no rows")
        self.types = [types.get(name) or self._infer(name, evidence[place]) for place, name in enumerate(table.names)]
        if all(cell in self._missing or cell.lower() in _NO_NUMBER for cell in first[1]):
            warnings.warn(
                f"{table.name}, line {first[0]} holds no values. If it is a row of units, remove it.", stacklevel=3
            )

    def _as_number(self, cell: str) -> str:
        return cell.replace(".", " ").replace(",", ".") if self._decimal == "," else cell

    def _infer(self, name: str, evidence: _Evidence) -> str:
        counts = evidence.counts
        numbers = counts["int"] + counts["float"] + counts["grouped"] + counts["formatted"]
        if numbers <= counts["text"] + counts["code"] or (counts["code"] and not counts["float"] + counts["grouped"]):
            return "text"  # leading zeros mark codes, such as postcodes
        doubts = {
            "text": "among numbers. Correct it, or list it in missing= (--missing)",
            "formatted": (
                "which is no plain number. Remove units and separators; for decimal commas pass decimal=',' (--decimal)"
            ),
        }
        if self._table.delimiter == ";" and not self._decimal and not counts["float"]:
            doubts["grouped"] = (
                "where the point may mark decimals or thousands. "
                "Say which mark is the decimal one with decimal= (--decimal)"
            )
        for kind, problem in doubts.items():
            if counts[kind]:
                line, cell = evidence.first[kind]
                raise self._table.error(
                    line,
                    f"column {name!r} holds {cell[:60]!r}, {problem}. "
                    f"To keep the column as text, pass types={{{name!r}: 'text'}} (--type)",
                )
        return "float" if counts["float"] or counts["grouped"] else "int"

    def value(self, line: int, place: int, cell: str) -> Any:
        kind = self.types[place]
        if cell in self._missing or (kind != "text" and cell.lower() in _NO_NUMBER):
            return None
        if kind == "text":
            return cell
        try:
            number = self._as_number(cell)
            value = (
                float(number)
                if kind == "float"
                else int(cell, 16)
                if kind == "hex"
                else int(re.sub(r"\.0*$", "", number))
            )
            if kind == "float" or -(2**63) <= value < 2**63:
                return value
        except ValueError:
            pass
        name = self._table.names[place]
        raise self._table.error(
            line,
            f"column {name!r} holds {cell[:60]!r}, which is no {'float' if kind == 'float' else 'int64'}. "
            f"Correct it, or pass types={{{name!r}: 'text'}} (--type)",
        )
