"""`torchrec-io verify`"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from .._util.arrays import Array
from .._util.progress import Progress
from .._util.threads import ordered_map, usable_cores
from ..errors import LimitError, RecordError, plural, printable
from ..features.parsing import features_of
from ..formats.array_record import damaged_block_headers
from ..formats.container import Content
from ..formats.sniffing import image_format
from ..images import pillow
from ..payloads.messages import BadPayloadError
from ..payloads.stored import Key
from ..records.damage import describe_damage
from ..records.payloads import Payloads
from ..records.reads import in_parts, read_payloads
from ..records.shard_set import ShardSet
from .opening import find


def _strings(values: Any) -> Iterator[bytes]:
    for value in values if isinstance(values, list) else ():
        yield from [value] if isinstance(value, bytes) else _strings(value)


def _image_problems(payloads: Payloads, shard: ShardSet) -> Iterator[tuple[int, str]]:
    """A feature counts as images if any nearby record has an image in it, so a ruined signature is found too."""
    strings: list[tuple[int, Key, bytes]] = []
    for row, number in enumerate(payloads.numbers.tolist()):
        try:
            features = {} if number in payloads.damage else features_of(payloads, row)
            strings += [(number, key, value) for key in features for value in _strings(features[key])]
        except BadPayloadError as error:
            if payloads.contents[row] != Content.EXAMPLE:
                yield number, f"{shard.describe(number)}: {error}"
    image_keys = {key for _, key, value in strings if image_format(value)}
    for number, key, value in strings:
        try:
            if key in image_keys:
                pillow.in_mode(pillow.open_image(value), None)
            if image_format(value) == "JPEG":
                pillow.check_whole(value)
        except (pillow.BadImageError, LimitError) as error:
            yield number, f"{shard.describe(number)}: {key.name!r} {error}"


def _problems(shard: ShardSet, images: bool, progress: Progress) -> Iterator[str]:
    def check(numbers: Array) -> list[str]:
        payloads = read_payloads(shard, numbers)
        found = dict(_image_problems(payloads, shard) if images else ()) | payloads.damage
        progress.advance(shard.files[0].size * len(numbers) // shard.num_records)
        return [found[number] for number in sorted(found)]

    for problems in ordered_map(check, in_parts(shard, range(shard.num_records)), usable_cores()):
        yield from problems
    facts = shard.facts[0]
    for damage in facts.damage:
        if not damage.lost:
            yield describe_damage(shard.files[0], damage, facts.is_compressed_stream)
    for offset in damaged_block_headers(shard.stream(0)) if facts.in_chunks else ():
        yield f"{shard.files[0].name} (byte {offset:,}): a block header fails its hash. No record is lost by it"


def run(options: Namespace) -> int:
    files, catalog = find(options)
    records = problems = 0
    with Progress("Verifying", sum(file.size for file in files)) as progress:
        for file in files:
            try:
                catalog.index(file, rebuild=True)  # a scan checks what reading does not: trailers and chunk headers
                shard = ShardSet([file], catalog, allow_damage=True, hide_bookkeeping=True, fresh_table=True)
                records += shard.num_records
                for problem in _problems(shard, options.images, progress):
                    problems += 1
                    print(printable(problem))
            except RecordError as error:
                problems += 1
                print(printable(error))
    print(
        f"Checked {plural(records, 'record')} in {plural(len(files), 'shard')}: "
        f"{plural(problems, 'problem') if problems else 'all intact'}."
    )
    return int(problems > 0)
