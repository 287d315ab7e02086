"""Either dataset, from a TensorFlow Datasets folder."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from ... import _native
from ..._util.checks import checked_count
from ...errors import RecordError, printable
from ...features.columns import FeaturePath, nest
from ...features.specs import TensorProto
from ...records.index.catalog import Catalog
from ...records.shard_set import ShardSet
from ...tfds.description import Leaf, leaves, with_masks_by_name
from ...tfds.folder import Folder
from ...tfds.leaf_decoders import StepsDecoder, spec_for
from .argument_types import DatasetOptions, Features
from .iterable import IterableRecordDataset
from .map_style import RecordDataset

TfdsDataset = IterableRecordDataset | RecordDataset


def _described_leaves(folder: Folder) -> list[Leaf]:
    if (description := folder.json("features.json")) is None:
        raise RecordError(
            f"{folder.name} has no features.json. Pass features= a dict of specs; `torchrec-io inspect` prints one."
        )
    try:
        found = with_masks_by_name(list(leaves(description)))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise RecordError(
            f"{folder.name}/features.json cannot be understood ({error!r}). Pass features= a dict of specs."
        ) from None
    if [(leaf.path, leaf.kind) for leaf in found] == [((), "empty")]:
        raise RecordError(f"{folder.name}/features.json lists no features. Pass features= a dict of specs, or `bytes`.")
    return found


def _picked(found: list[Leaf], names: Sequence[str] | None) -> list[Leaf]:
    def leaves_of(name: str) -> list[Leaf]:
        """A name of its own may hold a slash: "image/id" is no part of a feature "image"."""
        under = [leaf for leaf in found if f"{leaf.key}/".startswith(f"{name}/")]
        if not under:
            raise ValueError(f"This dataset has no feature {name!r}. It has {[leaf.key for leaf in found]}.")
        return [leaf for leaf in under if name in itertools.accumulate(leaf.path, "{}/{}".format)] or under

    picked = found if names is None else {leaf for name in names for leaf in leaves_of(name)}
    return [leaf for leaf in found if leaf in picked]


def _as_read(leaf: Leaf, decode_images: bool, has_transform: bool) -> Leaf:
    if leaf.kind != "image":
        return leaf
    if not decode_images:
        return leaf._replace(kind="tensor", dtype="string", shape=(), is_exact=False, annotates="")
    # A fused transform turns colour to gray as Pillow does, which may be a level off.
    return leaf._replace(is_exact=True) if leaf.shape[-1] == 1 and not has_transform else leaf


def _all_leaves(folder: Folder, decode_images: bool, has_transform: bool) -> dict[str, Leaf]:
    try:
        found = _described_leaves(folder)
    except RecordError:  # the user's own specs need no metadata
        return {}
    return {leaf.key: _as_read(leaf, decode_images, has_transform) for leaf in found if leaf.kind != "empty"}


def _specs(found: list[Leaf], steps: slice | None, window: int | None) -> dict[str, Any]:
    specs: dict[FeaturePath, Any] = {}
    episodes: dict[FeaturePath, list[Leaf]] = {}
    for leaf in found:
        if leaf.kind == "unsupported":
            warnings.warn(
                f"{leaf.key!r} is a {printable(leaf.dtype)}, which torchrec_io does not decode. It comes as stored.",
                stacklevel=3,
            )
            specs[leaf.path if leaf.steps is None else (leaf.key,)] = spec_for(leaf)
        elif leaf.steps:
            episodes.setdefault(leaf.steps, []).append(leaf)
        else:
            specs[leaf.path or ("",)] = spec_for(leaf)
    if not episodes and (steps or window):
        raise ValueError("steps= and window= need episodes, and none of these features is a TFDS Dataset.")
    specs |= {path: StepsDecoder(path, parts, steps or slice(None), window) for path, parts in episodes.items()}
    return nest(specs)


def _class_names(folder: Folder, found: list[Leaf]) -> dict[str, list[str]]:
    names = {}
    for leaf in found:
        file = "-".join(part.replace("/", ".") for part in leaf.path) + ".labels.txt"
        if (leaf.kind == "label" or leaf.is_exact) and (text := folder.text(file)):
            names[leaf.key] = [line.strip() for line in text.split("\n") if line.strip()]
    return names


def _for_each_split(make: Callable[[str], Any], split: Any) -> Any:
    if isinstance(split, str):
        return make(split)
    if isinstance(split, Mapping):
        return {name: _for_each_split(make, part) for name, part in split.items()}
    if not isinstance(split, list | tuple):
        raise TypeError(f"split must be a string, such as 'train[:90%]', or a list or dict of them; got {split!r}.")
    datasets = [_for_each_split(make, part) for part in split]
    return datasets if isinstance(split, list) else tuple(datasets)


def _open_split(folder: Folder, split: str, kind: type, features: Any, options: Mapping[str, Any]) -> Any:
    files, counts, ranges = folder.select(split)
    catalog = Catalog.at(options.get("index_dir"), options.get("storage_options"))
    verify, skips = options.get("verify", True), options.get("on_error") == "skip"
    shards = ShardSet(files, catalog, verify=verify, allow_damage=skips, stated_counts=counts, defers=True)
    dataset = kind(shards, features, **options)
    if all(before.stop == after.start for before, after in itertools.pairwise(ranges)):
        return dataset.select(slice(ranges[0].start, ranges[-1].stop))
    return dataset.select(np.concatenate([np.arange(part.start, part.stop) for part in ranges]))


def from_tfds(
    folder: str | os.PathLike[str],
    split: str | Sequence[str] | Mapping[str, str],
    *,
    iterable: bool = True,
    features: Features | Sequence[str] = None,
    decode_images: bool = True,
    steps: slice | None = None,
    window: int | None = None,
    **options: Unpack[DatasetOptions],
) -> TfdsDataset | list[TfdsDataset] | dict[str, TfdsDataset]:
    """A dataset of a split of a TensorFlow Datasets folder, with the folder's features and `class_names`.

    Args:
        folder: A path or URL that holds `dataset_info.json`. Its shards may be TFRecord or ArrayRecord files.
        split: Such as `"train"`, `"train[10%:50%]"`, `"train[100:-5]"`, `"train[2shard]"`, `"train+test"` or `"all"`.
            It selects the records that TFDS does, in stored order. A list or dict of splits gives a list or dict of
            datasets.
        iterable: True gives an `IterableRecordDataset`, and False a `RecordDataset`.
        features: Names to keep, such as `["label", "steps/action"]`. A dict of specs, or `bytes`, replaces the folder's
            own.
        decode_images: False leaves images as bytes, for a transform to decode on demand.
        steps: A slice of each RLDS episode's steps. The others are not decoded.
        window: That many consecutive steps of each episode, drawn anew each epoch. To train on every step, use
            `steps()`.
        **options: The dataset's, such as `shuffle`. `format` chooses in a folder that has both formats.

    Returns:
        A dataset, or a list or dict of them if `split` is one.

    Example:
        >>> train, held_out = rio.from_tfds("bridge/1.0.0", ["train[:75%]", "train[75%:]"], shuffle=True)
    """
    _native.warn_if_missing()
    if steps is not None and not isinstance(steps, slice):
        raise TypeError(f"steps must be a slice, such as slice(0, None, 2); got {steps!r}.")
    metadata = Folder(folder, options.get("storage_options"), options.get("format", "auto"))
    has_transform = options.get("transform") is not None
    class_names: dict[str, list[str]] = {}
    if not (isinstance(features, Mapping | TensorProto) or callable(features)):
        found = _picked(_described_leaves(metadata), [features] if isinstance(features, str) else features)
        as_read = [_as_read(leaf, decode_images, has_transform) for leaf in found]
        features = _specs(as_read, steps, None if window is None else checked_count("window", window, 1))
        class_names = _class_names(metadata, found)
    elif steps is not None or window is not None:
        raise ValueError(
            "steps= and window= cut the episodes that features.json describes, and features= replaces those. "
            "Give features= a list of names, or use torchrec_io.steps()."
        )
    described = _all_leaves(metadata, decode_images, has_transform)

    def make(one: str) -> Any:
        dataset = _open_split(metadata, one, IterableRecordDataset if iterable else RecordDataset, features, options)
        dataset.class_names, dataset._described = class_names, described
        return dataset

    return _for_each_split(make, split)
