"""The protobuf messages that we parse, in a descriptor pool of our own so that TensorFlow's can stand beside them.

Maps are declared as the lists of entries that they are on the wire, with their values as bytes. A feature that
nobody asked for is then never decoded.
"""

from __future__ import annotations

from typing import Any

from .._util.arrays import Buffer

# Field number: (name, type). "*" marks a repeated field and "|" a member of the message's oneof.
_MESSAGES = {
    "Record": {1: ("features", "Entries"), 2: ("feature_lists", "Entries")},
    "Entries": {1: ("entries", "*Entry")},
    "Entry": {1: ("key", "bytes"), 2: ("value", "*bytes")},
    "FeatureList": {1: ("steps", "*Feature")},
    "Feature": {1: ("bytes", "|BytesList"), 2: ("float", "|FloatList"), 3: ("int64", "|Int64List")},
    "BytesList": {1: ("values", "*bytes")},
    "FloatList": {1: ("values", "*fixed32")},  # as bits: a trip through Python's floats would change some NaNs
    "Int64List": {1: ("values", "*int64")},
    "SageMakerRecord": {
        1: ("features", "*Entry"),
        2: ("label", "*Entry"),
        3: ("uid", "bytes"),
        4: ("metadata", "bytes"),
        5: ("configuration", "bytes"),
    },
    "SageMakerValue": {
        2: ("float32", "|SageMakerFloat32"),
        3: ("float64", "|SageMakerFloat64"),
        7: ("int32", "|SageMakerInt32"),
        9: ("bytes", "|BytesList"),
    },
    "SageMakerFloat32": {1: ("values", "*fixed32"), 2: ("keys", "*uint64"), 3: ("shape", "*uint64")},
    "SageMakerFloat64": {1: ("values", "*double"), 2: ("keys", "*uint64"), 3: ("shape", "*uint64")},
    "SageMakerInt32": {1: ("values", "*int32"), 2: ("keys", "*uint64"), 3: ("shape", "*uint64")},
    "Tensor": {
        1: ("dtype", "int32"),
        2: ("shape", "Shape"),
        4: ("content", "bytes"),
        5: ("floats", "*float"),
        6: ("doubles", "*double"),
        7: ("ints", "*int32"),
        8: ("strings", "*bytes"),
        9: ("float_pairs", "*float"),
        10: ("int64s", "*int64"),
        11: ("bools", "*bool"),
        12: ("double_pairs", "*double"),
        13: ("halves", "*int32"),
        16: ("uint32s", "*uint32"),
        17: ("uint64s", "*uint64"),
        18: ("float8s", "bytes"),
    },
    "Shape": {2: ("dimensions", "*Dimension"), 3: ("unknown_rank", "bool")},
    "Dimension": {1: ("size", "int64")},
}


class BadPayloadError(Exception):
    """Holds the cause alone. The caller knows the file and the record."""


_classes: dict[str, dict[str, Any]] = {}  # threads that race all get the first set


def _make_classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="torchrec_io.proto", package="torchrec_io", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declared) in fields.items():
            kind = declared.lstrip("*|")
            label = kinds.LABEL_REPEATED if declared[0] == "*" else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".torchrec_io.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if declared[0] == "|":
                field.oneof_index = 0
        if any(field.HasField("oneof_index") for field in message.field):
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    # All at once, and kept: protobuf 4.22 crashes once the class of a nested message has been collected.
    types = {name: pool.FindMessageTypeByName(f"torchrec_io.{name}") for name in _MESSAGES}
    return {name: message_factory.GetMessageClass(own) for name, own in types.items()}


def message_class(name: str) -> Any:
    return (_classes.get("all") or _classes.setdefault("all", _make_classes()))[name]


def parse_message(name: str, data: Buffer, problem: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_class(name).FromString(bytes(data))
    except DecodeError:
        raise BadPayloadError(problem) from None
