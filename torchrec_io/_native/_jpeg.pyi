"""JPEG decoding with libjpeg-turbo, fused with crops, resizes and flips."""

from typing import Any, TypeAlias

_Buffer: TypeAlias = Any

LIBRARY: str
RESIZE_CODE: str

def read_sizes(data: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, /) -> None:
    """Put each image's height and width in `out` (int64), or zeros for what `decode` would not take."""

def decode(
    data: _Buffer,
    starts: _Buffer,
    sizes: _Buffer,
    views: _Buffer,
    bicubic: bool,
    outputs: list[_Buffer],
    wanted: _Buffer,
    portable: bool = False,
    /,
) -> None:
    """Fill the CHW output of each `wanted` image, and clear the flag of any that it declines. Releases the GIL.

    `portable` uses libjpeg's own entropy decoder and no vector code of ours, to test against.
    """
