"""One record's features as they are stored: the Python path, and the last word on any payload."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import INFLATED_BYTES
from ..errors import plural, printable
from ..formats.container import Content
from ..formats.sniffing import IMAGE_HEADER, is_map_entry
from .messages import BadPayloadError, parse_message
from .tensor_proto import looks_like_tensor

# A feature with no kind is None.
Values: TypeAlias = "Array | list[bytes] | None"

_NO_EXAMPLE = (
    "its payload is not a tf.train.Example or SequenceExample. Pass features=bytes for the payload itself, "
    "or a protobuf message class or a function to parse it"
)
_BARE_TENSOR = "its payload is a serialized tensor, and no tf.train.Example. Pass features=TensorProto()"
_EXAMPLE_LIST = (
    "its payload is a list of Examples, such as TF-Ranking's ExampleListWithContext, and no Example itself. "
    "Pass features=bytes for the payload, or its protobuf message class"
)
_LISTED_FEATURES = 40


class Kind(enum.IntEnum):
    BYTES = 1
    FLOAT = 2
    INT64 = 3


class Key(NamedTuple):
    name: str
    sequence: bool = False


def kind_of(values: Array | list[bytes]) -> Kind:
    return Kind.BYTES if isinstance(values, list) else Kind.FLOAT if values.dtype.kind == "f" else Kind.INT64


def _text(key: bytes) -> str:
    return key.decode(errors="surrogateescape")


def _values(feature: Any) -> Values:
    kind = feature.WhichOneof("kind")
    if kind == "float":
        return np.array(feature.float.values[:], np.uint32).view(np.float32)
    if kind == "int64":
        return np.array(feature.int64.values[:], np.int64)
    return feature.bytes.values[:] if kind else None


class _Example(Mapping[Key, Any]):
    """Decodes a feature when it is asked for. A feature list is a list of Values."""

    def __init__(self, payload: Buffer) -> None:
        problem = _BARE_TENSOR if looks_like_tensor(payload) else _NO_EXAMPLE
        record = parse_message("Record", payload, problem)
        maps = ((record.features, False), (record.feature_lists, True))
        self._entries = {Key(_text(entry.key), sequence): entry for map, sequence in maps for entry in map.entries}
        # Protobuf skips fields that it does not know, so any other message would pass for an empty Example.
        if not self._entries and len(payload):
            record.DiscardUnknownFields()
            if record.ByteSize() < len(payload) and bytes(payload).replace(b"\x0a\0", b"").replace(b"\x12\0", b""):
                raise BadPayloadError(problem)
        # One level deeper, an Example's features would pass for names that have no values.
        if any(not entry.value and is_map_entry(entry.key) for entry in self._entries.values()):
            raise BadPayloadError(_EXAMPLE_LIST)

    def __getitem__(self, key: Key) -> Any:
        stored = b"".join(self._entries[key].value)
        message = parse_message("FeatureList" if key.sequence else "Feature", stored, _NO_EXAMPLE)
        return [_values(step) for step in message.steps] if key.sequence else _values(message)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Key]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def _mxnet_image(payload: Buffer, first_label_only: bool) -> dict[Key, Any]:
    start = IMAGE_HEADER.size + 4 * int.from_bytes(payload[:4], "little")
    if start > len(payload):
        raise BadPayloadError("it has no MXNet image header, though the file's first records do. Pass features=bytes")
    labels = payload[IMAGE_HEADER.size : start] if start > IMAGE_HEADER.size else payload[4:8]
    return {
        Key("image"): [bytes(payload[start:])],
        Key("label"): np.frombuffer(labels, np.float32, 1 if first_label_only else -1).copy(),
        Key("id"): np.frombuffer(payload[8:16], np.int64).copy(),
    }


def _sagemaker_tensor(stored: bytes, problem: str) -> Values:
    value = parse_message("SageMakerValue", stored, problem)
    kind = value.WhichOneof("kind")
    if kind in (None, "bytes"):
        return _values(value)
    tensor = getattr(value, kind)
    values = np.array(tensor.values[:], {"float32": np.uint32, "float64": np.float64, "int32": np.int64}[kind])
    values = values.view(np.float32) if kind == "float32" else values
    shape, keys = tuple(tensor.shape), tensor.keys[:]
    if not shape and not keys:
        return values
    size = math.prod(shape[:32]) if len(shape) <= 32 and max(shape, default=0) < 2**62 else -1
    if not keys and len(values) == size > 0:
        return values.reshape(shape)
    if not shape or len(keys) != len(values) or max(keys, default=0) >= size:
        raise BadPayloadError(
            f"a tensor's {len(values):,} values and {len(keys):,} keys do not fit its shape {shape[:32]}"
        )
    INFLATED_BYTES.check(size * values.itemsize, "its sparse tensor, once dense,")
    dense = np.zeros(size, values.dtype)
    dense[keys] = values
    return dense.reshape(shape)


def _sagemaker(payload: Buffer) -> dict[Key, Any]:
    problem = "it is no SageMaker record, though the file's first records are. Pass features=bytes"
    record = parse_message("SageMakerRecord", payload, problem)
    features: dict[Key, Any] = {}
    for part in ("features", "label"):
        for entry in getattr(record, part):
            name = part if entry.key == b"values" else f"{part}/{_text(entry.key)}"
            features[Key(name)] = _sagemaker_tensor(b"".join(entry.value), problem)
    texts = {Key(name): getattr(record, name) for name in ("uid", "metadata", "configuration")}
    return features | {key: [text] for key, text in texts.items() if text}


def stored_features(payload: Buffer, content: int) -> Mapping[Key, Any]:
    """Raises BadPayloadError, as may looking a feature up."""
    if content in (Content.MXNET_IMAGE, Content.INSIGHTFACE):
        return _mxnet_image(payload, content == Content.INSIGHTFACE)
    return _sagemaker(payload) if content == Content.SAGEMAKER else _Example(payload)


def describe_values(values: Values) -> str:
    if values is None:
        return "no kind"
    return plural(len(values) if isinstance(values, list) else values.size, f"{kind_of(values).name.lower()} value")


def describe_record(features: Mapping[Key, Any]) -> str:
    def describe(key: Key) -> str:
        try:
            content = (
                f"a feature list of {plural(len(features[key]), 'step')}"
                if key.sequence
                else describe_values(features[key])
            )
        except BadPayloadError:
            content = "unreadable"
        return f"'{printable(key.name[:200])}' ({content})"

    listed = [describe(key) for key in sorted(features)[:_LISTED_FEATURES]]
    more = f" and {len(features) - len(listed):,} more" if len(features) > len(listed) else ""
    return f"The record holds {', '.join(listed) or 'no features'}{more}."
