"""albumentations' `Compose` as a transform of our samples."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from ...features.columns import FeaturePath, nest
from ...features.encoding import is_pil_image
from ...features.schema import flatten
from ..batches.samples import is_tv_tensor

Values: TypeAlias = dict[FeaturePath, Any]
_KINDS = ("Image", "Mask", "BoundingBoxes", "KeyPoints")


def _is_compose(value: Any) -> bool:
    return "albumentations" in sys.modules and isinstance(value, sys.modules["albumentations"].Compose)


def adapted(transform: Any) -> Any:
    return Albumentations(transform) if _is_compose(transform) else transform


def _paths_of(values: Values, kind: str) -> list[FeaturePath]:
    return [
        path for path, value in values.items() if is_tv_tensor(value, kind) or (kind == "Image" and is_pil_image(value))
    ]


def _channels_last(image: Any) -> np.ndarray:
    return np.asarray(image) if is_pil_image(image) else np.ascontiguousarray(image.numpy().transpose(1, 2, 0))


def _channels_first(image: Any) -> torch.Tensor:
    if isinstance(image, torch.Tensor):  # after ToTensorV2
        return image
    return torch.from_numpy(np.atleast_3d(image).transpose(2, 0, 1).copy())


def _stacked_like(masks: torch.Tensor, planes: Iterator[Any], size: torch.Size) -> torch.Tensor:
    own = [np.asarray(next(planes)) for _ in range(masks.shape[:-2].numel())]
    return torch.tensor(np.array(own)).to(masks.dtype).reshape(*masks.shape[:-2], *size)


def _numbered(rows: torch.Tensor) -> np.ndarray:
    """Further columns ride along, so the last one tells which rows are left."""
    return np.column_stack([rows.numpy(), np.arange(len(rows), dtype=np.float32)])


def _without_numbers(rows: Any, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    rows = torch.tensor(np.asarray(rows, np.float32).reshape(-1, width + 1))
    return rows[:, :width].contiguous(), rows[:, width].long()


class Albumentations:
    def __init__(self, compose: Any) -> None:
        self.compose = compose
        self._for_targets: dict[tuple[Any, ...], Any] = {}

    def _params(self, target: str, default: Any, **ours: Any) -> Any:
        """The user's filters, with our format."""
        params = copy.copy(getattr(self.compose.processors.get(target), "params", default))
        vars(params).update(label_fields=None, **ours)
        return params

    def _compose_for(self, images: int, masks: int, has_boxes: bool, has_points: bool) -> Any:
        if (key := (images, masks, has_boxes, has_points)) not in self._for_targets:
            import albumentations as library

            boxes = self._params("bboxes", library.BboxParams("pascal_voc"), format="pascal_voc", clip=True)
            points = self._params("keypoints", library.KeypointParams("xy", remove_invisible=False), format="xy")
            others = {
                f"{kind}{at}": kind for kind, count in (("image", images), ("mask", masks)) for at in range(count)
            }
            targets = boxes if has_boxes else None, points if has_points else None, others
            self._for_targets[key] = library.Compose(self.compose.transforms, *targets, self.compose.p)
        return self._for_targets[key]

    def _labels(self, target: str, values: Values, count: int) -> list[FeaturePath]:
        """The features that its `label_fields` name. For boxes, by default those with "label" in their names."""
        named = getattr(getattr(self.compose.processors.get(target), "params", None), "label_fields", None)
        if named:
            return [path for path in values if path[-1] in named or "/".join(path) in named]
        lists = (path for path, value in values.items() if getattr(value, "shape", ())[:1] == (count,))
        labels = [path for path in lists if "label" in path[-1].lower() and not is_tv_tensor(values[path])]
        return labels if target == "bboxes" else []

    def __call__(self, sample: Any) -> Any:
        from torchvision import tv_tensors

        values: Values = dict(flatten(sample)) if isinstance(sample, Mapping) else {(): sample}
        images, masks, boxes, points = (_paths_of(values, kind) for kind in _KINDS)
        if not images or len(boxes) > 1 or len(points) > 1:
            raise ValueError("albumentations needs a sample with an Image, and at most one Boxes and one KeyPoints.")
        planes = [plane for path in masks for plane in values[path].numpy().reshape(-1, *values[path].shape[-2:])]
        image_names = dict(zip(["image", *(f"image{at}" for at in range(1, len(images)))], images, strict=True))
        given = {name: _channels_last(values[path]) for name, path in image_names.items()}
        given |= {f"mask{at}": plane for at, plane in enumerate(planes)}
        given |= {name: _numbered(values[own[0]]) for name, own in (("bboxes", boxes), ("keypoints", points)) if own}

        compose = self._compose_for(len(images), len(planes), bool(boxes), bool(points))
        compose.set_random_seed(int(torch.randint(2**31, (), device="cpu")))  # torch's is seeded for this sample
        results = compose(**given)

        values |= {path: tv_tensors.Image(_channels_first(results[name])) for name, path in image_names.items()}
        size, moved = values[images[0]].shape[-2:], (results[f"mask{at}"] for at in range(len(planes)))
        values |= {path: tv_tensors.Mask(_stacked_like(values[path], moved, size)) for path in masks}
        for path in boxes:
            rows, kept = _without_numbers(results["bboxes"], 4)
            stacks = [own for own in masks if values[own].shape[:-2] == (len(values[path]),)]
            values |= {own: tv_tensors.Mask(values[own][kept]) for own in stacks}
            values |= {own: values[own][kept] for own in self._labels("bboxes", values, len(values[path]))}
            values[path] = tv_tensors.BoundingBoxes(rows, format="XYXY", canvas_size=tuple(size))
        for path in points:
            rows, kept = _without_numbers(results["keypoints"], 2)
            values |= {own: values[own][kept] for own in self._labels("keypoints", values, len(values[path]))}
            values[path] = tv_tensors.KeyPoints(rows, canvas_size=tuple(size))
        return nest(values)


def albumentations(compose: Callable[..., Any]) -> Callable[[Any], Any]:
    """A transform of the whole sample from an albumentations `Compose`, which is reseeded for each sample.

    Images, masks, boxes and key points are given to it in its own layouts, and come back as they were. Where it drops a
    box, the labels and masks of that box go too. A bare `Compose` that is given as `transform` gets the same.

    Args:
        compose: Its `bbox_params` and `keypoint_params` are optional. Their filters and `label_fields` apply, and their
            formats do not matter.

    Example:
        >>> import albumentations as A
        >>> stream.transform = rio.albumentations(A.Compose([A.RandomCrop(32, 32), A.HorizontalFlip()]))
    """
    if not _is_compose(compose):
        raise TypeError(f"albumentations() takes an albumentations.Compose; got {compose!r}.")
    return Albumentations(compose)
