"""The public descriptions of features. They hold settings only: `decoders` reads by them and `encoding` writes."""

from __future__ import annotations

import dataclasses
import enum
import operator
import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from ..payloads.dtypes import DType, dtype_name
from ..storage.files import public_url
from .words import Words, vocabulary_of

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH", "YXYX")
IMAGE_MODES = ("RGB", "L", "RGBA", None)


class _Unset(enum.Enum):
    NO_DEFAULT = 0


NO_DEFAULT: Any = _Unset.NO_DEFAULT


class Unstated(str):
    """An argument's default. It is judged against the data, where the same value would be believed."""


def _brief(vocabulary: object) -> str:
    return reprlib.repr(public_url(vocabulary) if isinstance(vocabulary, str) else vocabulary)


@dataclass(frozen=True, repr=False)
class Spec:
    """The base of all specs, each of which says how one feature is read and written. It is for type checks, not for
    subclassing.

    Example:
        >>> isinstance(rio.Int64(), rio.Spec)
        True
    """

    annotates: ClassVar[str] = ""  # what moves with an image: "mask", "boxes", or TFDS's boxes as "fractions"

    def __repr__(self) -> str:
        given = [
            (field, getattr(self, field.name))
            for field in sorted(fields(self), key=lambda field: field.kw_only is True)
            if field.init
        ]
        texts = [(field, _brief(value) if field.name == "vocabulary" else repr(value)) for field, value in given]
        changed = [f"{field.name}={text}" for field, text in texts if text != repr(field.default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _require(self, name: str, choices: Sequence[object]) -> None:
        if getattr(self, name) not in choices:
            raise ValueError(f"{name} must be one of {list(choices)}; got {getattr(self, name)!r}.")


@dataclass(frozen=True, repr=False)
class RecordNumber(Spec):
    """Not stored: the record's number in the source, as an int64 scalar. `select` does not change it.

    Example:
        >>> rio.RecordDataset("train/*", {"number": rio.RecordNumber()})[5]
        {'number': tensor(5)}
    """


@dataclass(frozen=True, repr=False)
class Valid(Spec):
    """Not stored: False where a record only fills a slot, as padding or in place of a damaged one.

    Example:
        >>> features = {"label": rio.Int64(), "valid": rio.Valid()}
    """


@dataclass(frozen=True, repr=False, kw_only=True)
class StoredSpec(Spec):
    key: str | Sequence[str] | None = None
    default: object = NO_DEFAULT
    sequence: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.key, list | tuple) and isinstance(self, NumberSpec | WordSpec | Bytes):
            self._set("key", tuple(self.key))
            if not self.key or not all(isinstance(key, str) for key in self.key) or None in self.shape or self.sequence:
                raise ValueError("key=[...] stacks one or more named features of a fixed shape, and no feature lists.")
        elif not isinstance(self.key, str | None):
            raise TypeError(f"key must be a string; got {self.key!r}. Only numbers and strings stack several keys.")

    def _set_shape(self, shape: Any, *, names: bool = False) -> None:
        try:
            sizes: list[Any] = [shape] if isinstance(shape, int | str) else list(shape)
            sizes = [
                size if size is None or (names and isinstance(size, str)) else operator.index(size) for size in sizes
            ]
        except TypeError:
            raise TypeError(f"shape must be a tuple, such as (), (28, 28) or (None, 4); got {shape!r}.") from None
        sizes = [None if size == -1 else size for size in sizes]
        numbers = [size for size in sizes if isinstance(size, int)]
        if sizes.count(None) > 1 or min(numbers, default=1) < (1 if None in sizes else 0):
            raise ValueError(f"A shape has no negative size, and at most one None, beside no zero; got {shape!r}.")
        self._set("shape", tuple(sizes))


@dataclass(frozen=True, repr=False, kw_only=True)
class ArraySpec(StoredSpec):
    pad_value: float = 0
    max_length: int | None = None
    ragged: str = "pad"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("ragged", ("pad", "offsets"))
        if self.max_length is not None and operator.index(self.max_length) < 0:
            raise ValueError(f"max_length must not be negative; got {self.max_length}.")


@dataclass(frozen=True, repr=False)
class NumberSpec(ArraySpec):
    shape: tuple[int | None, ...] = ()
    dtype: DType = ""

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        name = dtype_name(self.dtype or type(self).dtype)
        self._set("dtype", name)
        super().__post_init__()
        floats = ("float16", "bfloat16", "float32", "float64")
        if name not in floats and (isinstance(self, Float) or "float" in name or "complex" in name):
            raise ValueError(f"{type(self).__name__} cannot give {self.dtype}. Convert in a transform instead.")


@dataclass(frozen=True, repr=False)
class Int64(NumberSpec):
    """An int64 list as a tensor.

    Args:
        shape: Of one sample. One `None` is a variable length.
        dtype: A torch dtype, a NumPy dtype or a name. A narrower one raises on overflow, and uint64 reads the same
            bits.
        key: The stored name, if it differs from the sample's. A list of names stacks those features.
        default: The value where the feature is absent or has no kind. Use `[]` for a variable length.
        sequence: Whether it is a SequenceExample's feature list. Its steps then come first in the shape.
        pad_value: Fills the shorter samples of a batch.
        max_length: Cuts or pads each sample of a batch to exactly this length.
        ragged: How variable lengths batch: "pad" gives `Padded`, and "offsets" gives `Ragged`.

    Example:
        >>> features = {"label": rio.Int64(), "ids": rio.Int64((None,), "int32", max_length=512)}
    """

    dtype: DType = "int64"


@dataclass(frozen=True, repr=False)
class Float(NumberSpec):
    """A float list as a tensor.

    Args:
        shape: Of one sample. One `None` is a variable length.
        dtype: A floating-point torch dtype, NumPy dtype or name. A narrower one raises on overflow.
        key: The stored name, if it differs from the sample's. A list of names stacks those features.
        default: As in `Int64`.
        sequence: As in `Int64`.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"pixels": rio.Float((28, 28)), "dense": rio.Float(key=["I1", "I2"], default=0)}
    """

    dtype: DType = "float32"


@dataclass(frozen=True, repr=False)
class Bytes(StoredSpec):
    """A bytes list as `bytes`. A batch is a list.

    Args:
        shape: Any but `()` gives a list of them. `None` is a variable length.
        key: The stored name, if it differs from the sample's. A list of names gives a list with an item for each.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> features = {"jpeg": rio.Bytes(key="image/encoded")}
    """

    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class Text(Bytes):
    """UTF-8 text as `str`. A batch is a list.

    Args:
        shape: As in `Bytes`.
        key: As in `Bytes`.
        default: As in `Bytes`.
        sequence: As in `Bytes`.

    Example:
        >>> features = {"title": rio.Text(default=""), "tags": rio.Text((None,))}
    """


@dataclass(frozen=True, repr=False, kw_only=True)
class WordSpec(ArraySpec):
    shape: tuple[int | None, ...] = ()
    dtype: ClassVar[str] = "int64"
    words: Words = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class Hashed(WordSpec):
    """Strings as int64 buckets, equal to `tf.strings.to_hash_bucket_fast`.

    Args:
        buckets: How many there are.
        key: The stored name, or a list of them to stack.
        shape: `(None,)` for any number of strings.
        default: Where the feature is absent: a string, which is hashed, or a number.
        sequence: As in `Int64`.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"sparse": rio.Hashed(1_000_000, key=[f"C{n}" for n in range(1, 27)], default="")}
    """

    buckets: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("words", Words(_bucket_count("buckets", self.buckets)))


@dataclass(frozen=True, repr=False)
class Lookup(WordSpec):
    """Strings as their places in a vocabulary, equal to `tf.lookup.StaticVocabularyTable`.

    Words are told apart by their 64-bit hashes.

    Args:
        vocabulary: A list of words, or a UTF-8 file with one on each line.
        oov_buckets: Other words are hashed into this many numbers, which follow the vocabulary's.
        key: As in `Hashed`.
        shape: As in `Hashed`.
        default: Where the feature is absent: a word, which is looked up, or a number.
        sequence: As in `Int64`.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"country": rio.Lookup(["de", "fr"]), "query": rio.Lookup("words.txt", 100, shape=(None,))}
    """

    vocabulary: Iterable[str | bytes] | str | os.PathLike[str] = dataclasses.field(compare=False)
    oov_buckets: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.vocabulary, Iterator):  # a copy of the spec reads it again
            self._set("vocabulary", list(self.vocabulary))
        self._set("words", vocabulary_of(self.vocabulary, _bucket_count("oov_buckets", self.oov_buckets)))


def sizes_of(spec: NumberSpec | WordSpec | Raw) -> tuple[Any, ...]:
    """A spec takes its shape in several forms, and holds it as a tuple."""
    return tuple(spec.shape)


def _bucket_count(name: str, count: int) -> int:
    if not 1 <= operator.index(count) < 2**62:
        raise ValueError(f"{name} must be from 1 to 2**62; got {count}.")
    return int(count)


@dataclass(frozen=True, repr=False)
class Image(StoredSpec):
    """A JPEG, PNG, WebP, BMP, GIF, TIFF or JPEG 2000 file as a uint8 CHW `tv_tensors.Image`, or as a PIL image.

    The format is told from the bytes. EXIF rotation is ignored, as in TensorFlow.

    Args:
        mode: "RGB", "L" or "RGBA", which keep the high byte of 16 bits. `None` keeps the stored channels, palette
            indexes and type of number, and is the only mode for floats, signed and 32-bit values. Where it is not
            given, deep scans and drawings in the alpha channel are refused.
        first_frame: Whether the first page of a TIFF stack or frame of an animation is enough. Else they are refused.
        output: "tensor", or "pil" for timm's and torchvision's v1 transforms.
        fuse: False runs its transform in Python, as written.
        shape: `(None,)` is a list of frames, each a file of its own.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> rio.RecordDataset("train/*", {"image": rio.Image("L")})[0]["image"].shape
        torch.Size([1, 48, 64])
    """

    mode: str | None = Unstated("RGB")
    _: KW_ONLY
    first_frame: bool = False
    output: str = "tensor"
    fuse: bool = True
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        self._require("mode", IMAGE_MODES)
        self._require("output", ("tensor", "pil"))
        if len(self.shape) > 1:
            raise ValueError("An Image's shape counts frames, as in (None,), not pixels. Resize with a transform.")
        super().__post_init__()


@dataclass(frozen=True, repr=False, kw_only=True)
class Annotation(Spec):
    """It belongs to an image, and a record with no objects may leave it out."""

    key: str | Sequence[str] | None = None
    image: str = "image"
    optional: bool = False

    def keys(self, name: str) -> tuple[str, ...]:
        keys: Any = name if self.key is None else self.key
        return keys if isinstance(keys, tuple) else (keys,)


@dataclass(frozen=True, repr=False, kw_only=True)
class Mask(Annotation):
    """A `tv_tensors.Mask` of class numbers, which torchvision's v2 transforms never interpolate.

    It is uint8 of shape (height, width), or int32 if the file has 16 bits. Palette indexes are kept.

    Args:
        key: The stored name, if it differs from the sample's. It holds a PNG, or another image file.
        shape: `(None,)` stacks one mask for each object. These batch as a list.
        image: The feature that it lies on, and whose size an empty stack has.
        optional: Whether a stack's key may be absent from all records. Else that is taken for a misspelling.

    Example:
        >>> features = {"image": rio.Image(), "mask": rio.Mask(key="image/segmentation/class/encoded")}
    """

    annotates = "mask"
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.key, str | None):
            raise TypeError(f"key must be a string; got {self.key!r}.")
        self._set("shape", tuple(self.shape) if isinstance(self.shape, list) else self.shape)
        self._require("shape", ((), (None,)))


@dataclass(frozen=True, repr=False, kw_only=True)
class Boxes(Annotation):
    """`tv_tensors.BoundingBoxes`: float32 rows of left, top, right and bottom, in pixels. They batch as a list.

    Args:
        key: One stored list with four numbers for each box, or four lists, in the order of `format`.
        format: How they are stored: "XYXY", "XYWH", "CXCYWH", or TFDS's "YXYX". Where it is not given, boxes that end
            before they start are refused.
        normalized: Whether they are stored as fractions of the image's size. Where it is not given they are pixels,
            and are refused if they look like fractions.
        image: The feature that they lie on.
        optional: Whether the key may be absent from all records. Else that is taken for a misspelling.

    Example:
        >>> edges = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
        >>> features = {"image": rio.Image(key="image/encoded"), "boxes": rio.Boxes(key=edges, normalized=True)}
    """

    annotates = "boxes"
    format: str = Unstated("XYXY")
    normalized: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.format, Unstated):
            self._set("format", str(getattr(self.format, "value", self.format)).upper())
        self._require("format", BOX_FORMATS)
        self._set("key", tuple(self.key) if isinstance(self.key, list) else self.key)
        keys = self.keys("")
        if not all(isinstance(key, str) for key in keys) or len(keys) not in (1, 4):
            raise ValueError(f"The key of Boxes is one stored name, or a list of four; got {self.key!r}.")


@dataclass(frozen=True, repr=False)
class Raw(ArraySpec):
    """Little-endian `ndarray.tobytes()` data: in one string, in one for each byte, or in one for each row.

    Args:
        dtype: The type of its values.
        shape: A size may be None, or the name of an int64 feature. A name beside numbers alone may hold several sizes.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.
        pad_value: As in `Int64`.
        max_length: As in `Int64`.
        ragged: As in `Int64`.

    Example:
        >>> features = {"depth": rio.Raw("uint16", ("height", "width")), "scan": rio.Raw("float32", "scan/shape")}
    """

    dtype: DType
    shape: tuple[int | str | None, ...] | str = (None,)

    def __post_init__(self) -> None:
        self._set_shape(self.shape, names=True)
        self._set("dtype", dtype_name(self.dtype))
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class TensorProto(StoredSpec):
    """What `tf.io.serialize_tensor` wrote. A string tensor gives bytes, or nested lists of them.

    In place of a whole dict of features, it reads records that are bare tensors.

    Args:
        shape: `(None,)` reads a list of tensors. Each tensor has its own shape stored with it.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> tensors = rio.RecordDataset("embeddings.tfrecord", rio.TensorProto())
    """

    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        self._set_shape(self.shape)
        if len(self.shape) > 1:
            raise ValueError("A TensorProto's shape counts tensors, as in (None,). Each one's own shape is stored.")
        super().__post_init__()
