"""Image recipes: crops, pixel operations and the conversion to floats. `images/operations.py` writes the programs."""

from typing import Any, TypeAlias

_Buffer: TypeAlias = Any
# A program, the number of the output's type, what each channel's 256 values become in it, and each image's output.
_View: TypeAlias = tuple[_Buffer, int, _Buffer, list[_Buffer]]

JPEG_HEADERS: str
VECTOR_CODE: str

def measure(
    program: _Buffer,
    sizes: _Buffer,
    seeds: _Buffer,
    most_pixels: int,
    out: _Buffer,
    boxes: _Buffer = ...,
    edges: _Buffer = ...,
    /,
) -> None:
    """Put four int64 for each image in `out`: an Outcome, the result's height and width, and the shrink it allows.

    Image i has the float32 rows of `boxes` from `edges[i]` to `edges[i + 1]`. Its crop may depend on them.
    """

def steps(
    program: _Buffer, size: tuple[int, int], seed: int, boxes: _Buffer = ..., /
) -> list[tuple[int, int, tuple[float, ...]]]:
    """The kind, option and values of each Step that one image gets, for tests to repeat with the original."""

def follow(
    program: _Buffer,
    size: tuple[int, int],
    seed: int,
    boxes: _Buffer,
    most_pixels: int,
    moved: _Buffer,
    kept: _Buffer,
    points: _Buffer,
    /,
) -> tuple[int, int] | None:
    """Put one image's boxes in `moved` and mark those that are `kept`, move its float32 `points`, and give its size."""

def follow_masks(
    program: _Buffer, size: tuple[int, int], seed: int, boxes: _Buffer, source: _Buffer, fills: _Buffer, out: _Buffer, /
) -> None:
    """`fills` has the numbers 0 to 255 in the masks' type. Releases the GIL."""

def render_jpegs(
    decoder: object,
    data: _Buffer,
    starts: _Buffer,
    lengths: _Buffer,
    sizes: _Buffer,
    seeds: _Buffer,
    views: list[_View],
    wanted: _Buffer,
    portable: bool = False,
    boxes: _Buffer = ...,
    edges: _Buffer = ...,
    /,
) -> None:
    """Fill the RGB outputs of each `wanted` image, and clear the flag of any that it declines. Releases the GIL.

    `decoder` is `_jpeg.DECODER`. `portable` uses libjpeg's own entropy decoder and no vector code of ours.
    """

def render_arrays(
    images: _Buffer,
    size: tuple[int, int],
    shrink: int,
    seeds: _Buffer,
    views: list[_View],
    portable: bool = False,
    boxes: _Buffer = ...,
    edges: _Buffer = ...,
    /,
) -> None:
    """The same for uint8 NCHW pixels with any strides, which were of `size` before they were shrunk."""
