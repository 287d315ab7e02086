"""Decoding parts of JPEGs with libjpeg-turbo."""

from typing import Any, TypeAlias

_Buffer: TypeAlias = Any

LIBRARY: str
DECODER: object  # for `_pixels.render_jpegs`
PASSED_SELF_CHECK: int  # if not, libjpeg's entropy decoder is used in place of ours

def read_sizes(data: _Buffer, starts: _Buffer, sizes: _Buffer, most_scans: int, out: _Buffer, /) -> None:
    """Put each image's height and width in `out` (int64), or zeros for what the decoder would not take."""

def entropy_decodes() -> int:
    """How many images our entropy decoder has worked on."""
