"""Specs that only TFDS folders need. As specs, unlike plain decoders, they let a sample's transform be fused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..features import specs
from ..features.columns import Column, Objects
from ..features.decoders import Context, Decoder, StringsDecoder
from ..features.footprint import Footprint
from ..features.parsing import Stored


def as_text(data: bytes | memoryview) -> str:
    """TFDS lets a Text hold any bytes. `encode(errors="surrogateescape")` gives them back."""
    return str(data, "utf-8", "surrogateescape")


class _AnyTextDecoder(StringsDecoder):
    def _decode_one(self, data: memoryview) -> str:
        return as_text(data)


@dataclass(frozen=True, repr=False)
class AnyText(specs.Text):
    """Text that need not be UTF-8."""

    _decoder_class = _AnyTextDecoder


@dataclass(frozen=True, repr=False)
class FractionBoxes(specs.Float):
    """A BBoxFeature: top, left, bottom and right, as fractions of the image."""

    annotates = "fractions"


@dataclass(frozen=True, repr=False)
class EmptyDict(specs.Spec, Decoder):
    """A FeaturesDict with nothing in it."""

    footprint = Footprint()

    def build(self, stored: Sequence[Stored], context: Context) -> Column:
        return Objects([{} for _ in context.valid])

    def decoder(self, *_: object) -> Decoder:
        return self
