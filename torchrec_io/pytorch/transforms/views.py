"""Several results from one image."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import PIL.Image
import torch

from ...features.columns import ViewList


class Views:
    """A transform that gives a list with one result for each of `transforms`, from one decode.

    It batches view by view, as torch does. It also works on any image outside this library.

    Args:
        transforms: Each gets the same image, and draws on its own. One may be listed several times.

    Example:
        >>> views = rio.Views([v2.RandomResizedCrop(224)] * 2 + [v2.RandomResizedCrop(96)] * 8)
        >>> stream = rio.IterableRecordDataset("train/*", {"image": rio.Image()}, transform={"image": views})
        >>> rio.RecordLoader(stream, 16).peek()["image"][2].shape
        torch.Size([16, 3, 96, 96])
    """

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        if not isinstance(transforms, Iterable):
            raise TypeError(f"Views takes a list of transforms, one for each view; got {transforms!r}.")
        self.transforms = list(transforms)
        if not self.transforms:
            raise ValueError("Views needs at least one transform.")
        for transform in self.transforms:
            if not callable(transform):
                raise TypeError(f"Each of the transforms of Views must be callable; got {transform!r}.")

    def __call__(self, image: torch.Tensor | PIL.Image.Image) -> list[Any]:
        # A copy each, since Normalize and erasing may work in place.
        copies = (image.clone() if isinstance(image, torch.Tensor) else image for _ in self.transforms)
        return ViewList(transform(copy) for transform, copy in zip(self.transforms, copies, strict=True))

    def __repr__(self) -> str:
        return f"Views({self.transforms!r})"
