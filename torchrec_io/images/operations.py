"""What can be done to an image natively. Pairs are (rows, columns).

Each `encode` writes a node of a program, in the order in which _native/pixels/draw.c reads it.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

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


def _node(code: Code, *numbers: float) -> list[float]:
    return [code, *_counted(numbers)]


@dataclass(frozen=True)
class OneOf:
    """An amount that is any of these, with equal chances."""

    values: tuple[float, ...]

    def encode(self) -> list[float]:
        return _counted(self.values)


@dataclass(frozen=True)
class Between:
    low: float
    high: float

    def encode(self) -> list[float]:
        return [0, self.low, self.high]


Amount: TypeAlias = OneOf | Between


def exactly(value: float) -> OneOf:
    return OneOf((value,))


class Operation:
    def encode(self) -> list[float]:
        raise NotImplementedError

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
    parts: tuple[Operation, ...] = ()

    def encode(self) -> list[float]:
        return _node(Code.SEQUENCE, *(number for part in self.parts for number in part.encode()))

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

    options: tuple[Operation, ...]
    weights: tuple[float, ...]
    count: int = 1
    may_repeat: bool = True

    MOST_WITHOUT_REPEATS = 64

    def encode(self) -> list[float]:
        options = (number for option in self.options for number in option.encode())
        return _node(Code.PICK, self.count, self.may_repeat, *_counted(self.weights), *options)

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

    view: int
    is_random = False

    def encode(self) -> list[float]:
        return _node(Code.RESEED, self.view)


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
    scale: Bounds
    ratio: Bounds
    interpolation: Interpolation

    def encode(self) -> list[float]:
        return _node(Code.RANDOM_RESIZED_CROP, *self.size, *self.scale, *self.ratio, self.interpolation)


@dataclass(frozen=True)
class Resize(Operation):
    size: tuple[int, ...]  # a pair, or the shorter side alone
    max_size: int | None
    interpolation: Interpolation
    is_random = False

    def encode(self) -> list[float]:
        first, second = (*self.size, 0)[:2]
        return _node(Code.RESIZE, first, second, self.max_size or 0, self.interpolation)

    def size_after(self, size: Size | None) -> Size | None:
        return (self.size[0], self.size[1]) if len(self.size) == 2 else None


@dataclass(frozen=True)
class Fit(_ToUnknownSize):
    """A resize that keeps the aspect. With `longest` at 0 the image covers the frame, and at 1 it fits inside."""

    frame: Size
    longest: float
    interpolation: Interpolation
    is_random = False

    def encode(self) -> list[float]:
        return _node(Code.FIT, *self.frame, self.longest, self.interpolation)


@dataclass(frozen=True)
class Scale(_ToUnknownSize):
    """A resize that keeps the aspect, by a drawn amount. `frame` bounds the longer side, or is what it fits in."""

    rule: ScaleRule
    amount: Amount
    frame: Size
    interpolation: Interpolation

    def encode(self) -> list[float]:
        return _node(Code.SCALE, self.rule, *self.amount.encode(), *self.frame, self.interpolation)


class Border(NamedTuple):
    """What padding holds."""

    mode: PadMode = PadMode.CONSTANT
    fill: Fill = (0, 0, 0)
    mask_fill: int | None = 0  # None where it is no number from 0 to 255


@dataclass(frozen=True)
class Pad(Operation):
    before: Size = (0, 0)
    after: Size = (0, 0)
    border: Border = Border()  # noqa: RUF009
    is_random = False

    def numbers(self) -> list[float]:
        return [*self.before, *self.after, self.border.mode, *self.border.fill, self.border.mask_fill or 0]

    def encode(self) -> list[float]:
        return _node(Code.PAD, *self.numbers())

    def size_after(self, size: Size | None) -> Size | None:
        if size is None:
            return None
        return self.before[0] + size[0] + self.after[0], self.before[1] + size[1] + self.after[1]


@dataclass(frozen=True)
class CenterCrop(_ToSize):
    border: Border = Border()  # noqa: RUF009
    is_random = False

    def encode(self) -> list[float]:
        return _node(Code.CENTER_CROP, *self.size, *Pad(border=self.border).numbers())


@dataclass(frozen=True)
class RandomCrop(_ToSize):
    pad_if_needed: bool
    padding: Pad

    def encode(self) -> list[float]:
        return _node(Code.RANDOM_CROP, *self.size, self.pad_if_needed, *self.padding.numbers())


@dataclass(frozen=True)
class ZoomOut(_ToUnknownSize):
    ratio: Amount
    border: Border

    def encode(self) -> list[float]:
        return _node(Code.ZOOM_OUT, *self.ratio.encode(), *Pad(border=self.border).numbers())


@dataclass(frozen=True)
class IoUCrop(_ToUnknownSize):
    scale: Bounds
    ratio: Bounds
    trials: int
    least_overlap: OneOf

    def encode(self) -> list[float]:
        return _node(Code.IOU_CROP, *self.scale, *self.ratio, self.trials, *self.least_overlap.encode())


@dataclass(frozen=True)
class ClampBoxes(Operation):
    is_random = False

    def encode(self) -> list[float]:
        return _node(Code.CLAMP_BOXES)


@dataclass(frozen=True)
class SanitizeBoxes(Operation):
    least_side: float
    least_area: float
    is_random = False

    def encode(self) -> list[float]:
        return _node(Code.SANITIZE_BOXES, self.least_side, self.least_area)


@dataclass(frozen=True)
class Flip(Operation):
    axis: int
    probability: float

    def encode(self) -> list[float]:
        return _node(Code.FLIP, self.axis, self.probability)


@dataclass(frozen=True)
class Warp(Operation):
    """torchvision's `affine`. Angles are in degrees, and turn clockwise."""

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

    def encode(self) -> list[float]:
        amounts = self.degrees, self.shift_x, self.shift_y, self.scale, self.shear_x, self.shear_y
        drawn = (number for amount in amounts for number in amount.encode())
        sampling = self.interpolation, self.like_pillow, *self.fill
        return _node(Code.WARP, *sampling, *drawn, self.shifts_are_shares, self.rounding, *self.centre)


@dataclass(frozen=True)
class Blur(Operation):
    sigma: Amount
    taps: Size

    MOST_TAPS = 4096

    def encode(self) -> list[float]:
        return _node(Code.BLUR, *self.sigma.encode(), *self.taps)


@dataclass(frozen=True)
class Erase(Operation):
    """In any mode but BYTES it acts on the finished floats, so only other such erasing may follow."""

    area: Bounds
    log_ratio: Bounds
    mode: EraseMode
    fill: Fill = (0, 0, 0)

    def encode(self) -> list[float]:
        return _node(Code.ERASE, *self.area, *self.log_ratio, self.mode, *self.fill)


@dataclass(frozen=True)
class Adjust(Operation):
    """Any code from SHARPNESS on."""

    code: Code
    like_pillow: bool
    amount: Amount = OneOf((0,))

    def encode(self) -> list[float]:
        return _node(self.code, self.like_pillow, *self.amount.encode())
