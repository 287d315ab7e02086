"""What can be done to an image natively. Pairs are (rows, columns).

Each is a node of a program. Its fields stand in the order in which _native/pixels/draw.c reads them.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

Size: TypeAlias = tuple[int, int]
Bounds: TypeAlias = tuple[float, float]
Fill: TypeAlias = tuple[float, float, float]  # a gray image uses the first

NO_FILL: Fill = (-1, -1, -1)  # of a warp in torch, whose zeros then stay as they were sampled

# The numbers of these six are those of _native/pixels/pixels.h and draw.c.
Code = enum.IntEnum(
    "Code",
    "SEQUENCE PICK RESEED RANDOM_RESIZED_CROP CENTER_CROP RANDOM_CROP FIT SCALE ZOOM_OUT IOU_CROP CLAMP_BOXES "
    "SANITIZE_BOXES CROP RESIZE FLIP PAD WARP BLUR ERASE SHARPNESS SATURATION HUE GRAYSCALE BRIGHTNESS CONTRAST "
    "POSTERIZE SOLARIZE SOLARIZE_ADD INVERT PERMUTE AUTOCONTRAST EQUALIZE",
    start=0,
)
Interpolation = enum.IntEnum("Interpolation", "NEAREST BILINEAR BICUBIC", start=0)
PadMode = enum.IntEnum("PadMode", "CONSTANT EDGE REFLECT SYMMETRIC", start=0)
EraseMode = enum.IntEnum("EraseMode", "BYTES FLOATS NOISE_BY_CHANNEL NOISE_BY_PIXEL", start=0)
ScaleRule = enum.IntEnum("ScaleRule", "SHORTER_SIDE SHORTER_SIDE_BY_RATIO WITHIN_FRAME", start=0)
Rounding = enum.IntEnum("Rounding", "EXACT TRUNCATED ROUNDED", start=0)


def _counted(numbers: Sequence[float]) -> list[float]:
    return [len(numbers), *numbers]


@dataclass(frozen=True)
class OneOf:
    """An amount that is any of these, with equal chances."""

    values: tuple[float, ...]

    def numbers(self) -> list[float]:
        return _counted(self.values)


@dataclass(frozen=True)
class Between:
    low: float
    high: float

    def numbers(self) -> list[float]:
        return [0, self.low, self.high]


Amount: TypeAlias = OneOf | Between


def exactly(value: float) -> OneOf:
    return OneOf((value,))


def _as_numbers(value: Any) -> list[float]:
    if isinstance(value, tuple):
        return [number for part in value for number in _as_numbers(part)]
    if isinstance(value, Operation | OneOf | Between):
        return value.numbers()
    return [value or 0]


@dataclass(frozen=True)
class Operation:
    code: ClassVar[Code]

    def numbers(self) -> list[float]:
        return _as_numbers(tuple(getattr(self, field.name) for field in dataclasses.fields(self)))

    def encode(self) -> list[float]:
        return [self.code, *_counted(self.numbers())]

    @property
    def is_random(self) -> bool:
        return True

    def size_after(self, size: Size | None) -> Size | None:
        """None where it depends on the image or on chance."""
        return size

    def leaves(self) -> Iterator[Operation]:
        yield self


@dataclass(frozen=True)
class InOrder(Operation):
    code = Code.SEQUENCE
    parts: tuple[Operation, ...] = ()

    def numbers(self) -> list[float]:
        return [number for part in self.parts for number in part.encode()]

    @property
    def is_random(self) -> bool:
        return any(part.is_random for part in self.parts)

    def size_after(self, size: Size | None) -> Size | None:
        for part in self.parts:
            size = part.size_after(size)
        return size

    def leaves(self) -> Iterator[Operation]:
        for part in self.parts:
            yield from part.leaves()


@dataclass(frozen=True)
class Pick(Operation):
    """`count` of the options, in the order in which they are drawn."""

    code = Code.PICK
    options: tuple[Operation, ...]
    weights: tuple[float, ...]
    count: int = 1
    may_repeat: bool = True

    MOST_WITHOUT_REPEATS = 64

    def numbers(self) -> list[float]:
        return [self.count, self.may_repeat, *_counted(self.weights), *InOrder(self.options).numbers()]

    def size_after(self, size: Size | None) -> Size | None:
        sizes = {option.size_after(size) for option in self.options}
        if sizes == {size} or (len(sizes) == 1 and self.count == 1):
            return sizes.pop()
        return None

    def leaves(self) -> Iterator[Operation]:
        return InOrder(self.options).leaves()


def any_of(options: Sequence[Operation], count: int = 1, *, may_repeat: bool = True) -> Operation:
    if len(options) == count == 1:
        return options[0]
    return Pick(tuple(options), (1,) * len(options), count, may_repeat)


def sometimes(probability: float, operation: Operation) -> Operation:
    probability = min(max(probability, 0), 1)
    return Pick((operation, InOrder()), (probability, 1 - probability))


@dataclass(frozen=True)
class Reseed(Operation):
    """What follows draws apart from the other views."""

    code = Code.RESEED
    view: int
    is_random = False


@dataclass(frozen=True)
class _ToSize(Operation):
    size: Size

    def size_after(self, size: Size | None) -> Size | None:
        return self.size


class _ToUnknownSize(Operation):
    def size_after(self, size: Size | None) -> Size | None:
        return None


@dataclass(frozen=True)
class RandomResizedCrop(_ToSize):
    code = Code.RANDOM_RESIZED_CROP
    scale: Bounds
    ratio: Bounds
    interpolation: Interpolation


@dataclass(frozen=True)
class Resize(Operation):
    code = Code.RESIZE
    size: tuple[int, ...]  # a pair, or the shorter side alone
    max_size: int | None
    interpolation: Interpolation
    is_random = False

    def numbers(self) -> list[float]:
        first, second = (*self.size, 0)[:2]
        return [first, second, self.max_size or 0, self.interpolation]

    def size_after(self, size: Size | None) -> Size | None:
        return (self.size[0], self.size[1]) if len(self.size) == 2 else None


@dataclass(frozen=True)
class Fit(_ToUnknownSize):
    """A resize that keeps the aspect. With `longest` at 0 the image covers the frame, and at 1 it fits inside."""

    code = Code.FIT
    frame: Size
    longest: float
    interpolation: Interpolation
    is_random = False


@dataclass(frozen=True)
class Scale(_ToUnknownSize):
    """A resize that keeps the aspect, by a drawn amount. `frame` bounds the longer side, or is what it fits in."""

    code = Code.SCALE
    rule: ScaleRule
    amount: Amount
    frame: Size
    interpolation: Interpolation


class Border(NamedTuple):
    """What padding holds."""

    mode: PadMode = PadMode.CONSTANT
    fill: Fill = (0, 0, 0)
    mask_fill: int | None = 0  # None where it is no number from 0 to 255


@dataclass(frozen=True)
class Pad(Operation):
    code = Code.PAD
    before: Size = (0, 0)
    after: Size = (0, 0)
    border: Border = Border()  # noqa: RUF009
    is_random = False

    def size_after(self, size: Size | None) -> Size | None:
        if size is None:
            return None
        return self.before[0] + size[0] + self.after[0], self.before[1] + size[1] + self.after[1]


@dataclass(frozen=True)
class CenterCrop(_ToSize):
    code = Code.CENTER_CROP
    padding: Pad = Pad()
    is_random = False


@dataclass(frozen=True)
class RandomCrop(_ToSize):
    code = Code.RANDOM_CROP
    pad_if_needed: bool
    padding: Pad


@dataclass(frozen=True)
class ZoomOut(_ToUnknownSize):
    code = Code.ZOOM_OUT
    ratio: Amount
    padding: Pad


@dataclass(frozen=True)
class IoUCrop(_ToUnknownSize):
    code = Code.IOU_CROP
    scale: Bounds
    ratio: Bounds
    trials: int
    least_overlap: OneOf


@dataclass(frozen=True)
class ClampBoxes(Operation):
    code = Code.CLAMP_BOXES
    is_random = False


@dataclass(frozen=True)
class SanitizeBoxes(Operation):
    code = Code.SANITIZE_BOXES
    least_side: float
    least_area: float
    is_random = False


@dataclass(frozen=True)
class Flip(Operation):
    code = Code.FLIP
    axis: int
    probability: float


@dataclass(frozen=True)
class Warp(Operation):
    """torchvision's `affine`. Angles are in degrees, and turn clockwise."""

    code = Code.WARP
    interpolation: Interpolation
    like_pillow: bool
    fill: Fill
    degrees: Amount = OneOf((0,))
    shift_x: Amount = OneOf((0,))
    shift_y: Amount = OneOf((0,))
    scale: Amount = OneOf((1,))
    shear_x: Amount = OneOf((0,))
    shear_y: Amount = OneOf((0,))
    shifts_are_shares: bool = False  # of the image's size, and not pixels
    rounding: Rounding = Rounding.EXACT  # of the shifts
    centre: tuple[float, ...] = ()  # x and y, if it is not the image's


@dataclass(frozen=True)
class Blur(Operation):
    code = Code.BLUR
    sigma: Amount
    taps: Size

    MOST_TAPS = 4096


@dataclass(frozen=True)
class Erase(Operation):
    """In any mode but BYTES it acts on the finished floats, so only other such erasing may follow."""

    code = Code.ERASE
    area: Bounds
    log_ratio: Bounds
    mode: EraseMode
    fill: Fill = (0, 0, 0)


@dataclass(frozen=True)
class Adjust(Operation):
    """Any code from SHARPNESS on."""

    adjustment: Code
    like_pillow: bool
    amount: Amount = OneOf((0,))

    def encode(self) -> list[float]:
        return [self.adjustment, *_counted([self.like_pillow, *self.amount.numbers()])]
