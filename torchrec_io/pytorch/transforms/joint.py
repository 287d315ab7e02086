"""Makes masks and boxes follow their image through a transform that moves its pixels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...errors import FeatureError
from ...features.columns import FeaturePath
from ...features.specs import Annotation, Image
from ...features.specs.annotations import image_of
from ...tfds.leaf_decoders import LeafDecoder
from ..batches.samples import feature_at
from .albumenting import Albumentations
from .fusion.known import steps_of
from .fusion.splitting import Function, is_v2_throughout
from .fusion.translation import name_of_step

_MOVES_PIXELS = re.compile(
    "Crop|Flip|Rotation|Affine|Resize|Pad|Perspective|Aug|Zoom|Elastic|ScaleJitter|Size|Albumentations|BoundingBoxes"
)
_DRAWS_NOTHING = ("Resize", "CenterCrop", "Pad")
_TAKES_NO_ANNOTATIONS = re.compile("Aug|FiveCrop|TenCrop|Lambda|Sanitize")  # the last would part boxes from labels
_SWAPPED = [1, 0, 3, 2]


def _step_names(transform: Any) -> Iterator[str]:
    for step in steps_of(transform):
        yield name_of_step(step).partition(" ")[0]
        yield from (name for inner in getattr(step, "transforms", ()) for name in _step_names(inner))


def _moves(transform: Any) -> list[str]:
    return list(filter(_MOVES_PIXELS.search, _step_names(transform)))


def _images_under(path: FeaturePath, specs: Mapping[FeaturePath, Any]) -> list[FeaturePath]:
    """Those that an annotation may lie on."""
    by_name = {"/".join(own): spec for own, spec in specs.items()}
    if isinstance(specs[path], Annotation) and (name := image_of(specs[path], "/".join(path), by_name)):
        return [own for own in specs if "/".join(own) == name]
    is_image = {
        own: isinstance(spec, Image) or (isinstance(spec, LeafDecoder) and spec.leaf.kind == "image")
        for own, spec in specs.items()
    }
    images = [own for own, spec in specs.items() if is_image[own] and not spec.annotates]
    return [("image",)] if ("image",) in images else images


def _with(sample: Any, path: FeaturePath, value: Any) -> Any:
    return {**sample, path[0]: _with(sample[path[0]], path[1:], value)} if path else value


@dataclass(frozen=True)
class _Together:
    """One call for some features of a sample."""

    function: Function
    paths: Sequence[FeaturePath]

    def __call__(self, sample: Any) -> Any:
        results = self.function({"/".join(path): feature_at(sample, path) for path in self.paths})
        for path in self.paths:
            sample = _with(sample, path, results["/".join(path)])
        return sample


@dataclass(frozen=True)
class _WithFractionsAsBoxes:
    """TFDS's boxes are plain numbers before and after, and `BoundingBoxes` while the transform runs."""

    function: Function
    boxes: FeaturePath
    image: FeaturePath

    def __call__(self, sample: Any) -> Any:
        from torchvision import tv_tensors
        from torchvision.transforms.v2 import functional

        stored, size = feature_at(sample, self.boxes), functional.get_size(feature_at(sample, self.image))
        if not isinstance(stored, torch.Tensor):
            raise FeatureError(f"{'/'.join(self.boxes)!r} is nested too deeply to follow its image. Leave it out.")
        corners = (stored.reshape(-1, 4) * torch.tensor(size * 2))[:, _SWAPPED]
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)
        result = self.function(_with(sample, self.boxes, boxes))
        try:
            moved, size = feature_at(result, self.boxes), functional.get_size(feature_at(result, self.image))
        except FeatureError:  # the transform has built a sample of its own
            return result
        if isinstance(moved, tv_tensors.BoundingBoxes):
            moved = functional.convert_bounding_box_format(moved, new_format="XYXY")
        fractions = moved[:, _SWAPPED] / torch.tensor(size * 2)
        return _with(result, self.boxes, fractions.reshape(stored.shape) if len(moved) == len(corners) else fractions)


def for_whole_samples(function: Function, specs: Mapping[FeaturePath, Any]) -> Function:
    for path, spec in specs.items() if _moves(function) else ():
        if getattr(spec, "annotates", "") == "fractions" and (images := _images_under(path, specs)):
            function = _WithFractionsAsBoxes(function, path, images[0])
    return function


def followers_of(
    image: FeaturePath,
    functions: Mapping[FeaturePath, Function],
    specs: Mapping[FeaturePath, Any],
    all_specs: Mapping[FeaturePath, Any],
) -> list[FeaturePath]:
    """The annotations that the image's own transform must move too."""
    function, followers = functions[image], []
    moves = _moves(function)
    annotated = [path for path, spec in specs.items() if getattr(spec, "annotates", "")]
    for path in annotated if moves else ():
        transformed = [own for own in _images_under(path, all_specs) if own in functions]
        is_moved_by_its_own = path in functions and set(moves) <= set(_DRAWS_NOTHING)
        if transformed[:1] != [image] or is_moved_by_its_own:
            continue
        takes_annotations = not any(map(_TAKES_NO_ANNOTATIONS.search, _step_names(function)))
        can_follow = (is_v2_throughout(function) and takes_annotations) or isinstance(function, Albumentations)
        if path in functions or not can_follow:
            raise ValueError(
                f"{moves[0]} moves the pixels of {'/'.join(image)!r}, and {'/'.join(path)!r} cannot follow this "
                "transform. Leave that out of features=, or give one transform for the whole sample, with no dict and "
                "no as_tuple."
            )
        followers.append(path)
    return followers


def with_followers(function: Function, image: FeaturePath, followers: Mapping[FeaturePath, Any]) -> Function:
    """A transform of the whole sample, in place of the image's own."""
    together: Function = _Together(function, [image, *followers])
    for path in (path for path, spec in followers.items() if spec.annotates == "fractions"):
        together = _WithFractionsAsBoxes(together, path, image)
    return together
