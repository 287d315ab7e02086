"""A CSV file that lists images and their labels, with or without a header, in any order of columns."""

from __future__ import annotations

import collections
import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ..errors import printable
from ..storage.files import display_name
from .csv_file import CsvFile, Row
from .csv_types import NO_NUMBER, form_of
from .image_sources import IMAGE_NAME, LabelledImage, files_under
from .labels import is_number

_INDEX_NAME = re.compile(r"|Unnamed: \d+|\.\.\.\d+")  # as pandas and R call a column of row numbers
_LABEL_NAME = re.compile(r"label|class|target|category|score", re.IGNORECASE)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).lower()


class _Images:
    """A cell names one by its path under the folder, with or without the extension, in any case."""

    def __init__(self, root: Path) -> None:
        self._folder_names = {_folded(path.name) for path in (Path(os.path.abspath(root)), root.resolve())}
        self._files: dict[str, list[Path]] = collections.defaultdict(list)
        for path in files_under(root):
            name = _folded(path.relative_to(root).as_posix())
            for alias in {name, IMAGE_NAME.sub("", name)}:
                self._files[alias].append(path)

    def called(self, cell: str) -> list[Path]:
        """The folder's own name may come first, and any path before that: it may be another machine's."""
        parts = [part for part in _folded(cell).split("/") if part not in ("", ".")]
        starts = [0, *(at for at, part in enumerate(parts, 1) if part in self._folder_names)]
        found = next(filter(None, (self._files.get("/".join(parts[at:])) for at in starts)), [])
        name = re.split(r"[/\\]", cell)[-1]
        in_the_same_case = [path for path in found if name in (path.name, path.stem)]
        return in_the_same_case or found


class LabelFile(CsvFile):
    def __init__(self, path: str | os.PathLike[str], root: Path, **options: Any) -> None:
        self._root, self._images = root, _Images(root)
        super().__init__(path, **options)

    def _evidence(self, cells: Iterable[str]) -> tuple[int, int]:
        """That these are names of images. Numbers in other columns may pass for them too."""
        found = {cell for cell in cells if self._images.called(cell)}
        return sum(1 for cell in found if IMAGE_NAME.search(cell)), len(found)

    def _find_header(self, top: list[Row]) -> list[str]:
        """Columns with no name are called by their numbers, from 0."""
        starts_with_an_image = any(self._evidence(top[0][1])) or IMAGE_NAME.search(top[0][1][0])
        (line, first), *below = top if starts_with_an_image else self._below_title(top)
        width = max(at for _, cells in top for at, cell in enumerate(cells, 1) if cell)
        first, numbers = (first + [""] * width)[:width], list(map(str, range(width)))
        columns = [{cells[at] for _, cells in below if at < len(cells)} for at in range(width)]
        is_like_the_rest = any(
            cell and (cell in column or is_number(cell) or IMAGE_NAME.search(cell) or self._images.called(cell))
            for cell, column in zip(first, columns, strict=True)
        )
        named = list(filter(None, first))
        is_pandas_default = named == numbers[: len(named)] and any(self._evidence(column)[0] for column in columns)
        if is_like_the_rest and not is_pandas_default:
            self._first_line = line
            return numbers
        self._first_line = line + 1
        return [name or f"Unnamed: {at}" for at, name in enumerate(first)]

    def _places(self, rows: list[Row], image_column: str | None, label_column: str | None) -> tuple[int, int]:
        names = self.names
        is_index = [bool(_INDEX_NAME.fullmatch(name)) and len(names) > 2 for name in names]

        def fitness(at: int) -> tuple[Any, ...]:
            with_extension, found = self._evidence(cells[at] for _, cells in rows)
            return with_extension, not is_index[at], found, not _LABEL_NAME.search(names[at])

        if len(names) < 2:
            raise self.error(None, "it has one column. If another sign parts them, pass delimiter= (--delimiter)")
        if image_column is None:
            image_column = names[max((at for at, name in enumerate(names) if name != label_column), key=fitness)]
        others = [name for at, name in enumerate(names) if name != image_column and not is_index[at]]
        others = list(filter(_LABEL_NAME.fullmatch, others)) or others
        if label_column is None and len(others) == 1:
            [label_column] = others
        for option, name in (("image", image_column), ("label", label_column)):
            if name not in names:
                raise self.error(None, f"pass {option}_column= (--{option}-column) as one of {printable(names)}")
        return names.index(image_column), names.index(str(label_column))

    def _refuse_doubtful(self, lines_by_label: dict[str, list[int]], classes: Collection[str]) -> None:
        """Each would become a class, and a stray one among numbers would renumber them all."""
        number_like = [label for label in lines_by_label if is_number(label) or form_of(label) == "formatted"]
        counts = {label: len(lines) for label, lines in lines_by_label.items()}
        has_numbers = 2 * sum(counts[label] for label in number_like) >= sum(counts.values())
        with_point = [label for label in lines_by_label if "." in label]
        may_be_thousands = self.delimiter == ";" and all(form_of(label) == "grouped" for label in with_point)
        spellings: dict[str, str] = {}
        for label, lines in lines_by_label.items():
            other = spellings.setdefault(label.lower(), label)
            if label in classes:
                continue
            if may_be_thousands and "." in label:
                problem = "has a point that may mark decimals or thousands. Remove it, or save the file with commas"
            elif is_number(label):
                continue
            elif label.lower() in NO_NUMBER and (label != "none" or has_numbers):
                problem = "looks like a missing one. Fill it in, or remove the line"
            elif has_numbers:
                problem = "is no plain number, as most are. Correct it, with a point for decimals"
            elif other != label and len(label) > 1:
                problem = f"is spelt {other!r} on line {lines_by_label[other][0]}. Correct it"
            else:
                continue
            advice = "If it is a class, list them all in classes= (--classes)"
            raise self.error(lines[0], f"the label {label!r} {problem}. {advice}")

    def images(
        self, image_column: str | None, label_column: str | None, classes: Collection[str]
    ) -> list[LabelledImage]:
        rows = list(self)
        if not rows:
            raise self.error(None, "it has a header and no rows")
        image_place, label_place = self._places(rows[:1000], image_column, label_column)
        images, line_of, lines_by_label = [], dict[Path, int](), collections.defaultdict(list)
        for line, cells in rows:
            name, label = cells[image_place], unicodedata.normalize("NFC", cells[label_place])
            found = self._images.called(name)
            if len(found) != 1:
                count = "several images" if found else "no image"
                raise self.error(line, f"{display_name(str(self._root))} has {count} called {name!r}")
            if not label:
                raise self.error(line, f"{name!r} has no label. Fill it in, or remove the line")
            if line_of.setdefault(found[0], line) != line:
                raise self.error(line, f"{name!r} is also on line {line_of[found[0]]}. List each image once")
            lines_by_label[label].append(line)
            where = f"{self.name}, line {line}: {display_name(str(found[0]))}"
            images.append(LabelledImage(found[0], name, label, where))
        self._refuse_doubtful(lines_by_label, classes)
        return images
