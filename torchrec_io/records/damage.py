"""The words for where a record is, and for what a scan found wrong with it."""

from __future__ import annotations

from ..errors import CorruptRecordError, printable
from ..formats.container import Damage
from ..storage.files import FileInfo

DAMAGE_ADVICE = (
    "Fetch or write the shard again. `torchrec-io verify` lists all the damage, "
    "and IterableRecordDataset(on_error='skip') reads past it."
)


def describe_place(file: FileInfo, record: int, offset: int, decompressed: bool) -> str:
    return f"{file.name}, record {record} (byte {offset:,}{' once decompressed' if decompressed else ''})"


def describe_damage(file: FileInfo, damage: Damage, decompressed: bool) -> str:
    return f"{describe_place(file, damage.record, damage.offset, decompressed)}: {printable(damage.cause)}"


def damage_error(file: FileInfo, damage: Damage, decompressed: bool) -> CorruptRecordError:
    return CorruptRecordError(f"{describe_damage(file, damage, decompressed)}. {DAMAGE_ADVICE}")
