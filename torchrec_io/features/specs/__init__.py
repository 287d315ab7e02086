"""The descriptions of features. Each kind is one file, with all that reads, judges and writes it."""

from ..decoders import NO_DEFAULT
from .annotations import Annotation
from .arrays import ArraySpec
from .audio import Audio
from .base import RecordNumber, Spec, StoredSpec, Valid, ValueType, decoder_for
from .coordinates import Boxes, KeyPoints
from .decoded import Decoded
from .images import Image
from .masks import Mask
from .numbers import Float, Hashed, Int64, Lookup, NumberSpec, WordSpec
from .raw import Raw
from .strings import Bytes, TensorProto, Text
