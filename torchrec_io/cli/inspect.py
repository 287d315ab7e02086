"""`torchrec-io inspect`"""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

import numpy as np

from .._util.arrays import Array
from ..errors import plural, printable
from ..inspection.feature_text import WIDE_TABLE, features_text, numbered_runs
from ..inspection.survey import FeatureSurvey, Survey
from ..records.shard_set import ShardSet
from .opening import open_shards

_MOST_RECORDS, _MOST_BYTES, _STRETCHES = 10_000, 64 << 20, 20


def _sample(shards: ShardSet) -> range | Array:
    """Stretches from all over the source, since shards are often sorted."""
    count = max(min(_MOST_RECORDS, _MOST_BYTES * shards.num_records // max(shards.stream_bytes, 1)), 3)
    if count >= shards.num_records:
        return range(shards.num_records)
    length = max(count // _STRETCHES, 1)
    starts = np.linspace(0, shards.num_records - length, count // length).astype(np.int64)
    return (starts[:, None] + np.arange(length)).ravel()


def _feature_facts(feature: FeatureSurvey) -> dict[str, Any]:
    return {
        "name": feature.key.name,
        "kind": " or ".join(sorted(kind.name.lower() for kind in feature.kinds)) or "none",
        "sequence": feature.key.sequence,
        "present": feature.present,
        "nulls": feature.nulls,
        "length": feature.lengths.to_json(),
        "steps": feature.steps.to_json(),
        "range": feature.values.to_json(),
        "bytes": feature.sizes.to_json(),
        "content": sorted(feature.contents),
    }


def _merged(features: list[dict[str, Any]]) -> dict[str, Any]:
    merged = features[0] | {"name": f"{features[0]['name']} to {features[-1]['name']}"}
    for fact in ("range", "bytes"):
        ends = [end for feature in features for end in feature[fact] or ()]
        merged[fact] = [min(ends), max(ends)] if ends else None
    return merged


def _grouped(features: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In a wide table, numbered columns that differ only in their values share a row."""
    if len(features) < WIDE_TABLE:
        return features
    alike: dict[str, dict[str, dict[str, Any]]] = {}
    for feature in features:
        likeness = [value for fact, value in feature.items() if fact not in ("name", "range", "bytes")]
        alike.setdefault(repr(likeness), {})[feature["name"]] = feature
    rows = []
    for by_name in alike.values():
        runs = list(numbered_runs(by_name))
        rows += [_merged([by_name.pop(name) for name in run.names()]) for run in runs]
        rows += by_name.values()
    return sorted(rows, key=lambda row: row["name"])


def _span(pair: list[Any] | None) -> str:
    words = [f"{number:.4g}" if isinstance(number, float) else f"{number:,}" for number in pair or ()]
    return " to ".join(dict.fromkeys(words))


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def _print_report(report: dict[str, Any]) -> None:
    shards, sampled = report["shards"], report["sampled"]
    kinds = dict.fromkeys(
        shard["format"] + (f" ({shard['compression']})" if shard["compression"] else "") for shard in shards
    )
    print(
        f"{plural(len(shards), 'shard')}, {', '.join(kinds)}, {plural(report['records'], 'record')}, "
        f"{_size(report['bytes'])}"
    )
    if len(shards) > 1:
        print(f"Records in a shard: {_span([min(counts := [shard['records'] for shard in shards]), max(counts)])}")
    if sampled:
        print(f"Bytes in a record: {_span(report['record_bytes'])}")
    if sampled < report["records"]:
        print(f"From a sample of {plural(sampled, 'record')}; --all looks at every one.")
    rows = [["feature", "kind", "length", "present", "values"]]
    for feature in _grouped(report["features"]):
        length = _span(feature["length"]) + (f" in {_span(feature['steps'])} steps" if feature["sequence"] else "")
        present = "all" if feature["present"] == sampled else f"{feature['present']:,} of {sampled:,}"
        values = _span(feature["range"]) or (
            f"{', '.join(feature['content'])}; {_span(feature['bytes'])} bytes" if feature["bytes"] else ""
        )
        nulls = f", {feature['nulls']:,} null" if feature["nulls"] else ""
        rows.append([printable(feature["name"]), feature["kind"], length, present + nulls, values])
    if len(rows) > 1:
        widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
        print("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), sep="\n")
    print(f"\nimport torchrec_io as rio\n{report['spec']}")


def run(options: Namespace) -> None:
    shards = open_shards(options)
    survey = Survey(shards, range(shards.num_records) if options.all else _sample(shards))
    report = {
        "records": shards.num_records,
        "bytes": sum(file.size for file in shards.files),
        "shards": [
            {
                "path": file.name,
                "format": facts.format,
                "compression": facts.compression,
                "records": count,
                "bytes": file.size,
            }
            for file, facts, count in zip(shards.files, shards.facts, shards.counts, strict=True)
        ],
        "sampled": survey.records,
        "record_bytes": survey.payload_sizes.to_json(),
        "features": list(map(_feature_facts, survey.features)),
        "spec": features_text(survey),
    }
    if options.json:
        print(json.dumps(report, indent=2).replace("\x7f", "\\u007f"))
    else:
        _print_report(report)
