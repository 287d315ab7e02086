"""The descriptions of features. Each kind is one file, with all that reads, judges and writes it."""

from ..decoders import NO_DEFAULT
from .annotations import Annotation, Boxes, Mask
from .base import RecordNumber, Spec, StoredSpec, Valid, ValueType, decoder_for
from .images import Image
from .numbers import ArraySpec, Float, Hashed, Int64, Lookup, NumberSpec, WordSpec
from .raw import Raw
from .strings import Bytes, TensorProto, Text
