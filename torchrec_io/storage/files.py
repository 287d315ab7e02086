"""What the layers above know of a file, wherever it is."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from ..errors import CorruptRecordError, printable

_SAMPLE_BYTES = 4096
# The parameters of signed URLs of S3, GCS and CloudFront, and those of Azure that change with each signature.
_SIGNING = re.compile(
    r"(?i:x-amz-[\w-]+|x-goog-[\w-]+)|Signature|Expires|AWSAccessKeyId|GoogleAccessId|Key-Pair-Id|Policy|sig|se|st|ske|skt"
)


class FileChangedError(CorruptRecordError):
    """A shard was changed or cut after it was opened. It is never skipped, since the index no longer describes the
    file.

    Example:
        >>> issubclass(rio.FileChangedError, rio.CorruptRecordError)
        True
    """

    @classmethod
    def of(cls, name: str) -> FileChangedError:
        return cls(
            f"{name} was changed or cut after it was opened, or was touched and has no digest to tell by. "
            "Let its writer finish, then open it again."
        )


class FileInfo(NamedTuple):
    path: str
    size: int
    version: str  # a local file's modification time, or an object's ETag or the like
    changed_ns: int = 0  # a local file's change time, which no tool can set back, and which a new inode renews

    @property
    def name(self) -> str:
        return display_name(self.path)


# Is asked whether a file that now has another version still holds what it did. Clusters touch files against purging.
IsSame: TypeAlias = Callable[[FileInfo], bool]


class ByteSource(Protocol):
    """One file's bytes. Safe to share between threads, and holds nothing that a fork could share."""

    @property
    def size(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def remote(self) -> bool: ...

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        """Fill all of `out`, or raise: there are no short reads. `fresh` goes past any cache of ours."""


class Store(Protocol):
    """A place that holds files. Paths are whole paths or URLs."""

    def info(self, path: str) -> FileInfo | None:
        """None for a folder. Raises FileNotFoundError."""

    def glob(self, pattern: str) -> list[FileInfo]: ...
    def list(self, folder: str) -> list[FileInfo]: ...

    def open(self, file: FileInfo, is_same: IsSame | None = None) -> ByteSource:
        """Reads fail with FileChangedError once the file has another version, unless `is_same` says that it is.

        Only a file that is opened with `is_same` goes through the disk cache: others have no checksums to heal it by.
        """

    def publish(self, local_path: str, path: str, *, overwrite: bool) -> None:
        """Move a finished local file to `path`, where it appears whole or not at all."""

    def names(self, folder: str) -> Sequence[str]:
        """Of all that a folder holds, hidden or not. Empty if it does not exist."""

    def create(self, path: str, content: bytes) -> None:
        """Make or replace a file, and its folder. It appears whole or not at all."""

    def move(self, source: str, path: str) -> None:
        """Within the store. What is at `path` is replaced in one step."""

    def remove(self, path: str) -> None: ...

    def remove_empty_folder(self, folder: str) -> None:
        """Does nothing if it holds a file."""


def is_url(path: str) -> bool:
    return re.match(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]*://", path) is not None


def public_url(path: str) -> str:
    """A URL without its credentials, query and fragment. Local paths are returned as they are."""
    if not is_url(path):
        return path
    path = re.sub(r"(?<!abfs)(?<!abfss)(?<!az)://[^/]*@", "://", path)  # Azure's is container@account
    # In a bucket's URL, a "?" with no parameter after it is a wildcard.
    return re.sub(r"[?#].*" if re.search(r"https?://", path) else r"\?[\w-]+=.*", "", path, flags=re.DOTALL)


def object_identity(url: str) -> str:
    """It holds no secret. A query may pick the object, so all of it counts but for a signature, which changes."""
    query = url.partition("#")[0].partition("?")[2] if re.search(r"https?://|\?[\w-]+=", url) else ""
    picking = [part for part in query.split("&") if part and not _SIGNING.fullmatch(part.partition("=")[0])]
    digest = hashlib.sha256("&".join(picking).encode(errors="surrogateescape")).hexdigest()
    return f"{public_url(url)}?{digest}" if picking else public_url(url)


def version_identity(file: FileInfo) -> str:
    """Of one version of a remote object. Cached pages and indexes are named by it."""
    return f"{object_identity(file.path)} {file.version} {file.size}"


def display_name(path: str) -> str:
    return printable(public_url(path))


def find_file(store: Store, path: str) -> FileInfo | None:
    """An optional file. A bucket that may not be listed says "denied" for what is missing."""
    try:
        return store.info(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def read(source: ByteSource, offset: int = 0, size: int | None = None) -> bytearray:
    """Up to `size` bytes: fewer only where the file ends."""
    rest = max(source.size - offset, 0)
    out = bytearray(rest if size is None else min(size, rest))
    if out:
        source.read_into(offset, memoryview(out))
    return out


def read_optional(store: Store, path: str) -> bytearray | None:
    file = find_file(store, path)
    return file and read(store.open(file))


def content_sample(source: ByteSource) -> str:
    """A digest of the size and of both ends and the middle. It stays the same when the file is copied."""
    digest = hashlib.sha256(str(source.size).encode())
    for place in sampled_places(source.size):
        digest.update(read(source, place.start, len(place)))
    return digest.hexdigest()[:32]


def sampled_places(size: int) -> list[range]:
    last = max(size - _SAMPLE_BYTES, 0)
    return [range(start, min(start + _SAMPLE_BYTES, size)) for start in sorted({0, last // 2, last})]


class Refetching:
    """A source whose every read goes past our caches, and renews them."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self.size, self.name, self.remote = source, source.size, source.name, source.remote

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        self._source.read_into(offset, out, fresh=True)


class MemorySource:
    remote = False

    def __init__(self, data: bytes | bytearray, name: str = "") -> None:
        self._data, self.size, self.name = memoryview(data), len(data), name

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        out[:] = self._data[offset : offset + len(out)]
