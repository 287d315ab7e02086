"""The memory that one recipe's results are written to."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from .._util.arrays import Array
from .._util.recycling import Recycler
from ..errors import LimitError
from ..payloads.dtypes import numpy_dtype
from .recipe import Form, Recipe

_MOST_BYTES_ON_TRUST = 2 << 30  # asked for at once, for sizes that only the images' headers vouch for


def out_of_memory(size: Any) -> LimitError:
    return LimitError(
        f"an image of {size[1]}×{size[0]} does not fit in memory. Store smaller images, or resize them in a transform"
    )


def allocate(
    recipe: Recipe, channels: int, sizes: Array, failures: dict[int, Exception], recycler: Recycler
) -> list[Array] | Array:
    """One array if the results are of one size. The sizes of images that have failed do not count."""
    dtype = numpy_dtype(recipe.dtype)
    intact = np.delete(sizes, list(failures), axis=0) if failures else sizes
    if len(intact) and (intact == intact[0]).all():
        shape = (len(sizes), channels, *intact[0].tolist())
        if recipe.size or math.prod(shape) * dtype.itemsize <= _MOST_BYTES_ON_TRUST:
            with contextlib.suppress(MemoryError):
                return recycler.empty(math.prod(shape), dtype).reshape(shape)
    results = [np.empty((channels, 1, 1), dtype)] * len(sizes)
    for index, size in enumerate(sizes.tolist()):
        try:
            if index not in failures:
                results[index] = np.empty((channels, *size), dtype)
        except MemoryError:
            failures[index] = out_of_memory(size)
    return results


def in_form(results: list[Array] | Array, recipe: Recipe) -> list[Any] | Array:
    if recipe.form is not Form.PIL:
        return results
    from PIL.Image import fromarray, merge

    return [merge("L" if len(planes) == 1 else "RGB", list(map(fromarray, planes))) for planes in results]
