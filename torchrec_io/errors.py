"""The errors. Each is its message and nothing else, because DataLoader rebuilds a worker's error from that alone."""


class RecordError(Exception):
    """A problem with record files or with what they hold."""


class CorruptRecordError(RecordError):
    """A shard is damaged: cut short, changed, or failing a checksum."""


class FeatureError(RecordError):
    """A record does not fit the features that were asked for, or a value cannot be written."""


class ImageError(CorruptRecordError, FeatureError):
    """An image cannot be decoded. Either the data or the spec may be at fault, so it is both kinds of error."""


class CropError(FeatureError, ValueError):
    """An image is too small for its fused crop. torchvision's own crop raises a ValueError."""


class LimitError(RecordError):
    """Input is past one of the adjustable limits."""


def printable(text: object) -> str:
    """`text` with control characters escaped, so that names from data cannot act on a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
