"""From the names of class folders, or the cells of a label file, to stored labels and their class names."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence, Set
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from ..errors import RecordError, printable
from ..records.class_names import CLASSES_FILE, read_classes
from ..records.patterns import normalize_path
from ..storage.files import display_name
from ..storage.stores import store_for
from ..writing.destination import Destination

Classes: TypeAlias = "Sequence[str] | str | os.PathLike[str] | None"
_NUMBER = re.compile(r"[+-]?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_MOST_NUMBER_NAMES = 1_000_000  # larger labels are ids, and get no list of names


class Labels(NamedTuple):
    by_text: Mapping[str, int | float]
    classes: list[str]


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _meaning(text: str) -> Decimal | str:
    """The same for "1" and "1.0", and for both ways to store an accent."""
    return Decimal(text) if is_number(text) else unicodedata.normalize("NFC", text)


def given_classes(classes: Classes, storage_options: Mapping[str, object] | None) -> list[str]:
    if classes is None:
        return []
    if isinstance(classes, str | os.PathLike):
        path = normalize_path(classes)
        names, given = read_classes(store_for(path, storage_options), path), display_name(path)
    else:
        names, given = [] if isinstance(classes, Mapping | Set) else list(map(str, classes)), f"{classes!r:.60}"
    if not names:
        raise ValueError(f"classes must be a list of names in the labels' order, or a JSON file of one; got {given}.")
    return names


def _values(texts: Collection[str]) -> dict[str, int | float]:
    numbers = {text: Decimal(text) for text in texts}
    are_whole = all(abs(number) < 2**63 and number == int(number) for number in numbers.values())
    return {text: int(number) if are_whole else float(number) for text, number in numbers.items()}


def _as_numbers(texts: Collection[str], known: list[str]) -> Labels:
    values = _values(texts)
    names, largest = {value: text for text, value in values.items() if text.isdigit()}, max(values.values())
    count = largest + 1 if isinstance(largest, int) and largest < _MOST_NUMBER_NAMES else 0
    return Labels(values, known + [names.get(number, str(number)) for number in range(len(known), count)])


def _afresh(texts: Collection[str]) -> Labels:
    if all(map(is_number, texts)):
        return _as_numbers(texts, [])
    return Labels({text: label for label, text in enumerate(sorted(texts))}, sorted(texts))


def _among(texts: Collection[str], known: list[str], may_grow: bool) -> Labels | str:
    """Or else a text that `known` has no one place for."""
    places: dict[Decimal | str, list[int]] = {}
    for place, name in enumerate(known):
        for key in {name, _meaning(name)}:
            places.setdefault(key, []).append(place)
    found = {text: places.get(text) or places.get(_meaning(text), []) for text in texts}
    misfits = [text for text in texts if len(found[text]) != 1]
    if not misfits:
        return Labels({text: found[text][0] for text in texts}, known)
    numbered = {place: Decimal(name) for place, name in enumerate(known) if is_number(name)}
    if not all(map(is_number, texts)) or any(place != number for place, number in numbered.items()):
        return misfits[0]
    if may_grow and len(numbered) == len(known):
        return _as_numbers(texts, known)
    values = _values(texts)  # the classes then only name them
    nameless = (text for text, value in values.items() if value >= len(known) or isinstance(value, float))
    return next(nameless, Labels(values, known))


def labels_for(places: Mapping[str, str], given: list[str], destination: Destination, of_training: list[str]) -> Labels:
    """`places` says where each text stands. `of_training` are the classes of a training split near the source."""
    of_training = of_training or destination.training_classes()
    known = given or destination.classes_beside() or (of_training if places.keys() & of_training else [])
    labels = _among(places, known, may_grow=not given) if known else _afresh(places)
    if isinstance(labels, str) and not given and known != of_training and destination.may_replace_classes():
        labels = _afresh(places)
    if isinstance(labels, str):
        origin = "classes=" if given else f"the {CLASSES_FILE} beside the target, or those of the training split"
        raise RecordError(
            f"{places[labels]}: the label {labels!r} is not once among {origin}, {printable(known[:8])}. Correct it, "
            "or pass classes= (--classes) with those names and then the new ones."
        )
    destination.add_classes(labels.classes)
    return labels
