"""Which of a sample's features follow its image natively, and which steps they can follow it through."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ....features import specs
from ....features.columns import FeaturePath, nest
from ....images import operations as ops
from ....images.recipe import Followers
from ....payloads.dtypes import dtype_name
from .known import NotFusedError
from .options import require, setting_for


@functools.cache
def _leaves_points_unclamped() -> bool:
    """As torchvision does from 0.24 on."""
    from torchvision import tv_tensors
    from torchvision.transforms.v2.functional import crop

    if not hasattr(tv_tensors, "KeyPoints"):
        return False
    return crop(tv_tensors.KeyPoints([[5.0, 5]], canvas_size=(9, 9)), 0, 0, 2, 2).max() == 5


def followers_among(features: Mapping[FeaturePath, Any]) -> Followers | None:
    """Raises NotFusedError."""

    def paths(*kinds: str) -> tuple[FeaturePath, ...]:
        return tuple(path for path, spec in features.items() if spec.annotates in kinds)

    annotated = [features[path] for path in paths("mask", "boxes", "fractions", "points")]
    decoders = (spec for spec in annotated if not isinstance(spec, specs.Spec))
    are_simple = (decoder.annotates == "mask" and not decoder.leaf.depth for decoder in decoders)
    require(all(are_simple), "its masks or boxes are nested in a sequence")
    require(len(boxes := paths("boxes", "fractions")) < 2, "the sample has several sets of boxes")
    require(all(features[path].sizes == (None, 4) for path in paths("fractions")), "its boxes are no list")
    require(not paths("points") or _leaves_points_unclamped(), "key points need a later torchvision for that")
    if not annotated:
        return None
    return Followers(paths("mask"), paths("points"), next(iter(boxes), None), bool(paths("fractions")))


def _border_of(operation: ops.Operation) -> ops.Border:
    return getattr(getattr(operation, "padding", operation), "border", ops.Border())


def check_operation(operation: ops.Operation, followers: Followers) -> None:
    for leaf in operation.leaves():
        border, has_places = _border_of(leaf), followers.boxes or followers.points
        is_followed = not isinstance(leaf, ops.Warp) and not (isinstance(leaf, ops.CenterCrop) and has_places)
        require(is_followed and border.mode == ops.PadMode.CONSTANT, "masks and boxes do not follow it natively")
        require(border.mask_fill is not None or not followers.masks, "its fill for masks is not from 0 to 255")
        require(not followers.are_plain, "it follows ToPureTensor")


def _steps_within(step: Any) -> Iterator[Any]:
    yield step
    for inner in getattr(step, "transforms", ()):
        yield from _steps_within(inner)


def _rows_by_box(step: Any, features: Mapping[FeaturePath, Any]) -> tuple[FeaturePath, ...]:
    """Its labels_getter is shown a sample of stand-ins, and is known by those that it returns."""
    stand_ins = {path: torch.empty(0) for path in features}
    try:
        found = step._labels_getter(nest(stand_ins))
    except Exception as error:  # it will do the same to the samples, with the record named
        raise NotFusedError(f"its labels_getter raises {error!r}") from None
    found = [] if found is None else found if isinstance(found, list | tuple) else [found]
    labels = [path for path, own in stand_ins.items() if any(own is label for label in found)]
    are_lists = (isinstance(features[path], specs.ArraySpec) and features[path].sizes[:1] == (None,) for path in labels)
    require(len(labels) == len(found) and all(are_lists), "its labels are not features with a row for each box")
    return (*labels, *(path for path, spec in features.items() if isinstance(spec, specs.Mask) and spec.is_stack))


def _with_dtypes(dtypes: Mapping[Any, Any], followers: Followers) -> Followers:
    kinds = {"Mask": followers.masks, "BoundingBoxes": followers.boxes, "KeyPoints": followers.points}
    wanted = {kind: setting_for(kind, dtypes, "") for kind, paths in kinds.items() if paths}
    mask_dtype = wanted.pop("Mask", None)
    require(mask_dtype != "" and set(wanted.values()) <= {None, torch.float32}, "it converts boxes, or lacks a type")
    require(mask_dtype != torch.bfloat16 and not (mask_dtype and followers.mask_dtype), "it converts masks oddly")
    return followers._replace(mask_dtype=dtype_name(mask_dtype)) if mask_dtype else followers


def after_step(step: Any, followers: Followers, features: Mapping[FeaturePath, Any]) -> Followers:
    """Raises NotFusedError."""
    for own in _steps_within(step):
        name = type(own).__name__
        require("Aug" not in name, "it takes no masks or boxes")
        if name == "SanitizeBoundingBoxes":
            by_box = _rows_by_box(own, features)
            require(followers.by_box in ((), by_box), "its labels differ from an earlier one's")
            followers = followers._replace(by_box=by_box)
        elif name == "ToDtype" and isinstance(own.dtype, Mapping):
            followers = _with_dtypes(own.dtype, followers)
        elif name == "ToPureTensor":
            followers = followers._replace(are_plain=True)
    return followers
