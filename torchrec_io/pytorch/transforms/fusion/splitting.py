"""Splits a transform into the leading steps that run natively, and the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from .... import _native
from ....features import specs
from ....features.columns import FeaturePath, ViewList
from ....images.decoding import CHANNELS
from ....images.geometry import fits_one_crop
from ....images.operations import ClampBoxes, Erase, EraseMode, Flip, InOrder, Operation, Reseed, SanitizeBoxes
from ....images.recipe import Followers, Form, ImagePlan, Recipe
from ....tfds.leaf_decoders import LeafDecoder
from ..views import Views
from .conversions import converted, first_subject, have_same_values, is_conversion, recipe_for
from .followers import after_step, check_operation, followers_among
from .known import V2, NotFusedError, StepClass, Subject, class_of, is_altered, steps_of
from .options import require
from .translation import name_of_step, translate

Function: TypeAlias = Callable[[Any], Any]


class Fusion(NamedTuple):
    plan: ImagePlan | None  # None if nothing is fused
    rest: Function | None
    account: str  # for the user: what is fused, and why not more


@dataclasses.dataclass(frozen=True)
class _Chain:
    transforms: Sequence[Function]

    def __call__(self, value: Any) -> Any:
        for step in self.transforms:
            value = step(value)
        return value


@dataclasses.dataclass(frozen=True)
class _EachView:
    rests: Sequence[_Chain]

    def __call__(self, views: list[Any]) -> list[Any]:
        return ViewList(rest(view) for rest, view in zip(self.rests, views, strict=True))


def _erases_floats(operation: Operation) -> bool:
    return isinstance(operation, Erase) and operation.mode != EraseMode.BYTES


@dataclasses.dataclass(frozen=True)
class _Fused:
    """The steps that have been taken in so far."""

    subject: Subject
    operations: tuple[Operation, ...] = ()
    names: tuple[str, ...] = ()
    followers: Followers | None = None
    features: Mapping[FeaturePath, Any] = dataclasses.field(default_factory=dict)  # all that its steps are given

    def recipe(self) -> Recipe:
        return recipe_for(InOrder(self.operations), self.subject)

    def with_step(self, step: Any) -> _Fused:
        """Raises NotFusedError."""
        followers = self.followers and after_step(step, self.followers, self.features)
        taken = dataclasses.replace(self, names=(*self.names, name_of_step(step)), followers=followers)
        has_erased = any(map(_erases_floats, InOrder(self.operations).leaves()))
        if is_conversion(step):
            require(_native.pixels, "the C extension is not in use")
            subject = converted(step, self.subject)
            require(not has_erased or have_same_values(subject, self.subject), "it follows erasing in floats")
            return dataclasses.replace(taken, subject=subject)
        operation = translate(step, self.subject)
        operations = (*self.operations, operation)
        require(_native.pixels or (fits_one_crop(operations) and not followers), "the C extension is not in use")
        if followers:
            check_operation(operation, followers)
        on_pixels = [leaf for leaf in operation.leaves() if not isinstance(leaf, ClampBoxes | SanitizeBoxes)]
        if self.subject.is_float and not all(map(_erases_floats, on_pixels)):
            only_flips = all(isinstance(leaf, Flip) for leaf in on_pixels)
            require(only_flips and not has_erased, "it follows the conversion to floats; it would fuse before it")
        return dataclasses.replace(taken, operations=operations)


class _Intake(NamedTuple):
    fused: _Fused
    left: list[Any]
    reason: str = ""  # why the first that is left is not fused

    def account(self) -> str:
        parts = [f"fused: {', '.join(self.fused.names)}"] if self.fused.names else []
        if self.left:
            parts.append(f"in Python from {name_of_step(self.left[0])} on, because {self.reason}")
        return "; ".join(parts) or "no steps"


def _take_in(fused: _Fused, steps: list[Any], check: Callable[[Any, Subject], None] | None = None) -> _Intake:
    for index, step in enumerate(steps):
        try:
            if check:
                check(step, fused.subject)
            fused = fused.with_step(step)
        except NotFusedError as error:
            return _Intake(fused, steps[index:], str(error))
    return _Intake(fused, [])


def _split_at(progress: _Intake, transform: Function) -> Fusion:
    if not progress.fused.names:
        return Fusion(None, transform, progress.account())
    rest = _Chain(progress.left) if progress.left else None
    return Fusion(ImagePlan((progress.fused.recipe(),), followers=progress.fused.followers), rest, progress.account())


def _split_views(before: _Fused, views: Views, after: list[Any]) -> Fusion:
    each = [
        _take_in(_Fused(before.subject, (*before.operations, Reseed(index))), steps_of(transform))
        for index, transform in enumerate(views.transforms)
    ]
    plan = ImagePlan(tuple(progress.fused.recipe() for progress in each), gives_views=True)
    rest = after
    if any(progress.left for progress in each):
        rest = [_EachView([_Chain(progress.left) for progress in each]), *after]
    whole = _Intake(dataclasses.replace(before, names=(*before.names, "Views")), after, "it follows Views")
    lines = [whole.account()]
    accounts = [progress.account() for progress in each]
    for account in dict.fromkeys(accounts):
        indexes = ", ".join(str(index) for index, own in enumerate(accounts) if own == account)
        lines.append(f"  view {indexes}: {account}")
    return Fusion(plan, _Chain(rest) if rest else None, "\n".join(lines))


def _start_of(spec: object, steps: list[Any]) -> _Fused:
    """Raises NotFusedError."""
    if isinstance(spec, specs.Image):
        require(spec.fuse, "its feature has fuse=False")
        require(spec.mode in ("RGB", "L"), "its feature's mode is not RGB or L")
        require(not (spec.shape or spec.sequence), "its feature has several frames")
        require(spec.default is specs.NO_DEFAULT, "its feature has a default")
        return _Fused(first_subject(Form.PIL if spec.output == "pil" else Form.IMAGE, CHANNELS[spec.mode or ""]))
    if not isinstance(spec, specs.Raw) or spec.dtype != "uint8" or spec.sequence:
        raise NotFusedError("its feature is no Image or uint8 Raw")
    shape = spec.sizes
    if len(shape) == 2 and steps and class_of(steps[0]) == StepClass(V2, "ToImage"):
        shape = (1, *shape)
    require(len(shape) == 3 and shape[0] in (1, 3), "its feature's shape is not (1 or 3, height, width)")
    require(sum(not isinstance(size, int) for size in shape) != 1, "its feature is padded along one axis")
    require(_native.pixels, "the C extension is not in use")
    return _Fused(first_subject(Form.TENSOR, shape[0]))


def _unfused(transform: Function, reason: object) -> Fusion:
    first = next(iter(steps_of(transform)), transform)
    return Fusion(None, transform, f"in Python from {name_of_step(first)} on, because {reason}")


def split_feature(spec: object, transform: Function) -> Fusion:
    steps = steps_of(transform)
    try:
        progress = _take_in(_start_of(spec, steps), steps)
    except NotFusedError as error:
        return _unfused(transform, error)
    if progress.left and type(views := progress.left[0]) is Views and _native.pixels and not is_altered(views):
        return _split_views(progress.fused, views, progress.left[1:])
    return _split_at(progress, transform)


def is_v2_throughout(step: Any) -> bool:
    found = class_of(step)
    return found is not None and found.library == V2 and all(map(is_v2_throughout, getattr(step, "transforms", ())))


def _is_known_to_v2(spec: Any) -> bool:
    """Whether we can tell what a v2 transform does to its values."""
    if isinstance(spec, LeafDecoder):
        return spec.leaf.kind != "image" or spec.annotates == "mask"
    return isinstance(spec, specs.Spec) and not isinstance(spec, specs.Decoded)


def split_sample(features: Mapping[FeaturePath, Any], transform: Function) -> tuple[FeaturePath, Fusion]:
    """For a transform of the whole sample. Gives the path of its image too, if anything is fused."""
    images = [path for path, spec in features.items() if isinstance(spec, specs.Image)]
    if len(images) != 1 or not all(map(_is_known_to_v2, features.values())):
        return (), _unfused(transform, "the sample does not have exactly one Image, or has a feature that may be one")
    [path], steps = images, steps_of(transform)
    tensors = [own for own, spec in features.items() if not isinstance(spec, specs.Bytes)]

    def check(step: Any, subject: Subject) -> None:
        require(is_v2_throughout(step), "it is given the whole sample, and is not a class of torchvision's v2")
        # With no image in a sample, v2 takes the first plain tensor for one.
        require(type(subject.ramp) is not torch.Tensor or tensors[0] == path, "it would act on another feature")

    try:
        start, followers = _start_of(features[path], steps), followers_among(features)
        subject = start.subject._replace(has_boxes=bool(followers and followers.boxes))
        intake = _take_in(_Fused(subject, followers=followers, features=features), steps, check)
        return path, _split_at(intake, transform)
    except NotFusedError as error:
        return (), _unfused(transform, error)
