"""Documents as a stream of rows of one width."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..._util.checks import check_choice, checked_count
from ...derived.length_tables import LengthTables, length_measure
from ...derived.row_records import RowRecords
from ...derived.row_schema import POSITIONS, SEGMENTS, RowFormat
from ...errors import plural
from ...features import specs
from ...features.columns import FeaturePath, nest
from ...payloads.dtypes import convert
from ..loader.stream_core import log
from .base import refuse_to_derive
from .iterable import IterableRecordDataset
from .tokenising import Tokeniser

_WIDEST = 1 << 24


def _token_specs(names: Sequence[str], found: Mapping[FeaturePath, Any]) -> dict[FeaturePath, Any]:
    paths = {"/".join(path): path for path in found}
    if not names or len(set(names)) < len(names) or not all(name in paths for name in names):
        raise ValueError(f"pack() needs one or more of the stream's features {list(paths)}, each once; got {names!r}.")
    for name in names:
        spec = found[paths[name]]
        is_numbers = isinstance(spec, specs.NumberSpec | specs.WordSpec | specs.Raw) and not isinstance(spec.key, tuple)
        if not is_numbers or len(spec.shape) + spec.sequence != 1:
            raise ValueError(f"{name!r} is {spec!r}, and pack() needs a list of numbers, such as Int64((None,)).")
        if spec.max_length is not None:
            raise ValueError(f"{name!r} has a max_length, and pack() drops no token. Leave it out of the spec.")
        if paths[name] in (POSITIONS, SEGMENTS):
            raise ValueError(f"pack() adds {name!r} itself. Read yours under another name, with key={name!r}.")
    return {paths[name]: found[paths[name]] for name in names}


def _for_each(argument: str, given: Any, packed: Mapping[FeaturePath, Any]) -> dict[FeaturePath, Array]:
    names = ["/".join(path) for path in packed]
    if len(names) > 1 and not isinstance(given, Mapping) and (argument == "eos" or given != 0):
        example = {**dict.fromkeys(names, 0), names[0]: given}
        raise ValueError(f"{argument}={given!r} would go into each of {names}. Give each its own, as in {example}.")
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    if by_name.keys() != set(names):
        raise ValueError(f"{argument} must be one number, or a dict with one for each of {names}; got {given!r}.")
    values = {}
    for name, (path, spec) in zip(names, packed.items(), strict=True):
        value = np.array([by_name[name]])
        if value.shape != (1,) or value.dtype.kind not in "biuf" or convert(value, spec.dtype)[1] is not None:
            raise ValueError(
                f"{argument}={by_name[name]!r} does not fit the {spec.dtype} of {name!r}. Give a dict by name."
            )
        values[path] = convert(value, spec.dtype)[0]
    return values


def pack(
    stream: IterableRecordDataset,
    names: str | Sequence[str],
    width: int,
    *,
    eos: float | Mapping[str, float] | None = None,
    pad_value: float | Mapping[str, float] = 0,
    split: bool = True,
    too_long: str = "cut",
) -> IterableRecordDataset:
    """A stream of rows of documents, with the same settings.

    A row has each of `names`, "position_ids" (from 0 in each segment) and "segment_ids" (from 1; 0 is padding). If the
    stream is shuffled, a document has other neighbours in each epoch. The first use scans the shards for the lengths.

    Args:
        stream: The documents. Its `transform`, such as a tokeniser, runs first, and must give a document the same
            length each time. Of its other features, the rows keep only `Valid()`.
        names: A feature that is a list of numbers, or several of equal length.
        width: The tokens in a row.
        eos: Is added after each document. Several names need a dict, with a value for each.
        pad_value: Fills what is left of a row. Several names need a dict, unless it is 0.
        split: Whether documents lie end to end and are cut at a row's edge. If not, they are kept whole.
        too_long: With `split=False`, for a document that is longer than a row: "cut" spreads it over several, "drop"
            leaves it out, logged and counted in `skipped`, and "raise" refuses it.

    Returns:
        A stream whose samples are rows. Set its `transform` to work on them.

    Example:
        >>> documents = rio.IterableRecordDataset("c4/*", {"ids": rio.Int64((None,))}, shuffle=True)
        >>> loader = rio.RecordLoader(rio.pack(documents, "ids", 2048, eos=2), 32)
    """
    if not isinstance(stream, IterableRecordDataset):
        raise TypeError(f"pack() takes an IterableRecordDataset; got a {type(stream).__name__}. Pack first, then mix.")
    refuse_to_derive(stream, "pack", takes_transform=True)
    check_choice("too_long", too_long, ("cut", "drop", "raise"))
    if split and too_long != "cut":
        raise ValueError(f"too_long={too_long!r} is for documents that are kept whole. Pass split=False with it.")
    if (width := checked_count("width", width, 1)) > _WIDEST:
        raise ValueError(f"width must be at most {_WIDEST:,}; got {width:,}.")
    found, source = stream._processing.found_specs, stream._source
    names, shards = [names] if isinstance(names, str) else list(names), stream._shard_set
    tokeniser = Tokeniser(stream, names) if stream.transform is not None or source.transform else None
    packed = _token_specs(names, tokeniser.specs if tokeniser else found)
    ends = None if eos is None else _for_each("eos", eos, packed)
    format = RowFormat(packed, width, ends, _for_each("pad_value", pad_value, packed), tokeniser)
    measures = [length_measure(shards, "/".join(path), spec) for path, spec in packed.items()]
    tables = tokeniser.tables() if tokeniser else LengthTables(shards, measures, source.selection)
    seed = source.options.seed if source.options.shuffle else None
    if_too_long = None if split else too_long
    records = RowRecords(shards, source.block_selection, format, tables, if_too_long, seed, source.errors.skips)
    if records.dropped:
        log.warning("Left out %s that a row of %d cannot hold.", plural(records.dropped, "document"), width)
    row_specs = packed | dict.fromkeys((POSITIONS, SEGMENTS), specs.Int64((width,)))
    row_specs |= {path: spec for path, spec in found.items() if isinstance(spec, specs.Valid)}
    return stream._derived(records, nest(row_specs), row_specs, None)
