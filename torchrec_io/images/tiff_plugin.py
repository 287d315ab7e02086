"""Pillow's TIFF reader, made to treat a file as the other formats' readers do.

This rests on the private `_setup` of Pillow's plugin, which runs once the tags are read.
"""

from __future__ import annotations

from typing import Any

from PIL import ImageFile, TiffImagePlugin

from .headers import EXTRA_CHANNELS, ORIENTATION, PLANAR
from .tiles import with_raw_mode

_UNSPECIFIED, _PLAIN_ALPHA = (0,), (2,)
_IN_NATIVE_ORDER = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


class StoredTiff(TiffImagePlugin.TiffImageFile):
    def _setup(self) -> None:
        self.stored_orientation = self.tag_v2.pop(ORIENTATION, None)
        if self.tag_v2.get(EXTRA_CHANNELS) == _UNSPECIFIED and self.tag_v2.get(PLANAR) != 2:
            self.tag_v2[EXTRA_CHANNELS] = _PLAIN_ALPHA  # Pillow would drop that band, such as infrared
        super()._setup()
        if self.use_load_libtiff:  # libtiff gives this machine's byte order, and Pillow would swap these again
            tile: Any = self.tile[0]
            if native := _IN_NATIVE_ORDER.get(tile[3][0]):
                self.tile = [with_raw_mode(tile, native)]

    def load_prepare(self) -> None:
        """Our pixel limit stands in place of Pillow's."""
        ImageFile.ImageFile.load_prepare(self)

    def load_end(self) -> None:
        """Rotation is ignored."""
