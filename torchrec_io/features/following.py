"""Takes masks, boxes and points through the same draws as their image's fused transform."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .. import _native
from .._util.arrays import Array, offsets_of
from .._util.limits import IMAGE_PIXELS
from ..images import operations as ops
from ..images.boxes import extent_of, from_corners, to_corners
from ..images.recipe import ImagePlan
from ..images.rendering import NO_BOXES, ImageBoxes
from ..payloads.dtypes import numpy_dtype
from .columns import Column, Corners, Dense, FeaturePath, Jagged, MaskPixels, Objects
from .parsing import RowError

_ASK_FOR_THE_SIZE = (ops.RandomResizedCrop, ops.RandomCrop, ops.ZoomOut, ops.IoUCrop, ops.Scale)
_NO_POINTS = np.zeros((0, 2), np.float32)


def _jagged(rows: list[Array], like: Array) -> Jagged:
    return Jagged(np.concatenate([like[:0], *rows]).view(like.dtype), offsets_of(list(map(len, rows))))


class Following:
    """Of one job. `sizes` and `seeds` are those of its images."""

    def __init__(self, plan: ImagePlan, columns: Mapping[FeaturePath, Column], sizes: Array, seeds: Array) -> None:
        assert plan.followers
        self._followers, [self._recipe], self._columns = plan.followers, plan.recipes, columns
        self._sizes: list[Any] = list(map(tuple, sizes.tolist()))
        self._seeds, self.boxes = seeds.tolist(), NO_BOXES
        if self._followers.boxes:
            self.boxes = ImageBoxes(*_jagged(list(map(self._corners_of, range(len(sizes)))), NO_BOXES.corners))

    def _corners_of(self, row: int) -> Array:
        given = self._columns[self._followers.boxes or ()].row(row)
        if not self._followers.are_fractions:
            return given.values
        return to_corners(given.reshape(-1, 4), "YXYX") * extent_of(self._sizes[row]).astype(np.float32)

    def _follow(self, row: int, size: Any, points: Array = _NO_POINTS) -> tuple[Any, Array, Array]:
        """The size after the transform, the boxes, and which of them are kept. It moves `points` in place."""
        boxes = self.boxes.of(row)
        moved, kept = np.empty_like(boxes), np.empty(len(boxes), bool)
        program, seed = self._recipe.program, self._seeds[row]
        return _native.pixels.follow(program, size, seed, boxes, IMAGE_PIXELS.value, moved, kept, points), moved, kept

    def moved(self, damaged: Collection[int]) -> dict[FeaturePath, Column]:
        """Damaged rows stay as they are, to be left out."""
        followers = self._followers
        values = {path: list(map(self._columns[path].row, range(len(self._sizes)))) for path in followers.paths}
        for row, size in enumerate(self._sizes):
            if row in damaged:
                continue
            new_size, boxes, kept = self._follow(row, size)
            for path in followers.by_box:
                values[path][row] = self._of_kept_boxes(path, row, values[path][row], kept)
            for path in followers.masks:
                values[path][row] = self._moved_masks(path, row, values[path][row], new_size)
            for path in followers.points:
                self._follow(row, size, points := values[path][row].values.copy())
                values[path][row] = points if followers.are_plain else Corners(points, new_size)
            if followers.boxes:
                values[followers.boxes][row] = self._as_given(boxes[kept], new_size)
        return {path: self._column_of(path, rows, damaged) for path, rows in values.items()}

    def _of_kept_boxes(self, path: FeaturePath, row: int, values: Array, kept: Array) -> Array:
        if len(values) == len(kept):
            return values[kept]
        if path in self._followers.masks:  # then they are not the boxes' own
            return values
        problem = f"{'/'.join(path)!r} has {len(values):,} rows for {len(kept):,} boxes"
        raise RowError(row, problem, "SanitizeBoundingBoxes needs one for each. Correct key=, or its labels_getter.")

    def _as_given(self, boxes: Array, size: tuple[int, int]) -> Array | Corners:
        if self._followers.are_fractions:
            return from_corners(boxes / extent_of(size).astype(np.float32), "YXYX")
        return boxes if self._followers.are_plain else Corners(boxes, size)

    def _moved_masks(self, path: FeaturePath, row: int, masks: Array, new_size: Any) -> Array:
        size = masks.shape[-2:]
        if size != self._sizes[row]:
            is_tied = any(isinstance(leaf, _ASK_FOR_THE_SIZE) for leaf in self._recipe.operations.leaves())
            if is_tied or not (new_size := self._follow(row, size)[0]):
                problem = f"{'/'.join(path)!r} has the size {size}, and its image {self._sizes[row]}"
                raise RowError(row, problem, "Start the transform with a Resize, and give the Image fuse=False.")
        out, fills = np.empty((*masks.shape[:-2], *new_size), masks.dtype), np.arange(256).astype(masks.dtype)
        program, source = self._recipe.program, np.ascontiguousarray(masks)
        _native.pixels.follow_masks(program, size, self._seeds[row], self.boxes.of(row), source, fills, out)
        out = out.astype(numpy_dtype(self._followers.mask_dtype)) if self._followers.mask_dtype else out
        return out if self._followers.are_plain else out.view(MaskPixels)

    def _column_of(self, path: FeaturePath, rows: list[Any], damaged: Collection[int]) -> Column:
        given = self._columns[path]
        if isinstance(given, Jagged):
            return _jagged(rows, given.values)
        is_one_mask = path in self._followers.masks and not damaged and all(mask.ndim == 2 for mask in rows)
        if is_one_mask and len({(mask.shape, mask.dtype) for mask in rows}) == 1:
            return Dense(np.stack(rows).view(type(rows[0])))
        return Objects(rows)
