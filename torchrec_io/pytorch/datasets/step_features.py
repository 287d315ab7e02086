"""Which of a dataset's features have steps, how they are cut, and the spec of one step."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...features import specs
from ...features.columns import FeaturePath
from ...features.judging import sampled_payloads
from ...features.specs import decoder_for
from ...payloads.cutting import Cut, cut_up
from ...payloads.dtypes import numpy_dtype
from ...payloads.messages import BadPayloadError
from ...payloads.stored import Kind
from ...records.shard_set import ShardSet
from ...tfds.description import Leaf
from ...tfds.leaf_decoders import LeafDecoder, StepsDecoder, spec_for


class StepFeature(NamedTuple):
    spec: Any  # of one step, or of the whole record's value
    cuts: tuple[tuple[Cut, str], ...]  # each with the key that `spec` reads it by


def features_by_name(found: Mapping[FeaturePath, Any], described: Mapping[str, Leaf]) -> dict[str, Any]:
    """Specs and decoders, and TFDS's leaves inside episodes. Those that were left out count too."""
    by_name: dict[str, Any] = {}
    for name, leaf in described.items():
        by_name[name] = leaf if leaf.steps and leaf.kind != "unsupported" else spec_for(leaf)
    for path, spec in found.items():
        if isinstance(spec, StepsDecoder):
            by_name |= {leaf.key: leaf for leaf in spec.leaves}
        else:
            by_name["/".join(path)] = spec
    return by_name


def surely_has_steps(name: str, feature: Any) -> bool:
    """Other lists may be steps, or values of the whole record."""
    if isinstance(feature, LeafDecoder):
        return feature.leaf.kind == "image" and feature.leaf.depth == 1
    if isinstance(feature, specs.StoredSpec):
        is_named_so = isinstance(feature, specs.Image) or str(feature.key or name).startswith("steps/")
        return feature.sequence or (is_named_so and may_have_steps(feature))
    return isinstance(feature, Leaf)


def may_have_steps(feature: Any) -> bool:
    if isinstance(feature, specs.StoredSpec) and feature.is_keyed:
        return False
    if isinstance(feature, LeafDecoder):
        return feature.leaf.depth > 0
    if isinstance(feature, specs.Image):
        return bool(feature.shape)
    is_list = isinstance(feature, specs.ArraySpec | specs.Bytes) and feature.sizes[:1] == (None,)
    return is_list and all(isinstance(size, int) for size in feature.sizes[1:])


def _named(spec: Any, name: str) -> Any:
    """It reads the same stored feature under any name."""
    return dataclasses.replace(spec, key=name) if isinstance(spec, specs.StoredSpec) and spec.key is None else spec


def as_whole(name: str, feature: Any) -> StepFeature:
    if isinstance(feature, Leaf):
        raise ValueError(f"{name!r} is inside an episode's steps. Give it offsets, such as range(8).")
    if isinstance(feature, specs.Annotation):
        raise ValueError(f"steps() takes no Mask, Boxes or KeyPoints. Read {name!r} as an Image, or as numbers.")
    spec = _named(feature, name)
    decoder = decoder_for(spec, name, {})
    if decoder.needs_payloads:
        raise ValueError(f"{name!r} is of a type that torchrec_io does not decode. Give it a spec in features=.")
    return StepFeature(spec, tuple((Cut(field.key, field.kind), field.key.name) for field in decoder.fields))


def _leaf_in_steps(leaf: Leaf) -> StepFeature:
    fields, step = LeafDecoder(leaf).fields, leaf._replace(depth=leaf.depth - 1, steps=None, optional=False)
    is_one_string = leaf.kind == "image" or leaf.encoding != "none"
    unit = 1 if is_one_string else math.prod(size or 0 for size in leaf.shape)
    has_shapes = leaf.kind == "tensor" and leaf.shape.count(None) > 1
    if not unit or leaf.depth > 2 or (has_shapes and leaf.depth > 1):
        raise ValueError(f"{leaf.key!r} is nested too deeply for steps(). Read whole episodes for it.")
    if leaf.depth == 2:
        cut = Cut(fields[0].key, fields[0].kind, unit, lengths=fields[1].key.name)
        return StepFeature(spec_for(step), ((cut, leaf.key),))
    cuts = (Cut(field.key, field.kind, own) for field, own in zip(fields, (unit, len(leaf.shape)), strict=False))
    return StepFeature(spec_for(step), tuple((cut, cut.key.name) for cut in cuts))


def in_steps(name: str, feature: Any) -> StepFeature:
    if isinstance(feature, Leaf | LeafDecoder):
        return _leaf_in_steps(feature if isinstance(feature, Leaf) else feature.leaf)
    spec = _named(feature, name)
    own, *sizes = decoder_for(spec, name, {}).fields  # a Raw feature may name others as its sizes
    is_optional = spec.default is not specs.NO_DEFAULT
    if spec.sequence:
        cut = Cut(own.key, own.kind, is_optional=is_optional)
        step = dataclasses.replace(spec, sequence=False, default=specs.NO_DEFAULT)
    else:
        cut = Cut(own.key, own.kind, math.prod(spec.shape[1:]), is_optional)
        if isinstance(spec, specs.Raw):
            cut = cut._replace(row_bytes=cut.unit * numpy_dtype(str(spec.dtype)).itemsize)
        step = dataclasses.replace(spec, shape=spec.shape[1:], default=specs.NO_DEFAULT)
    if isinstance(step, specs.ArraySpec):
        step = dataclasses.replace(step, max_length=None)  # it counted steps
    return StepFeature(step, ((cut, own.key.name), *((Cut(size.key, Kind.INT64), size.key.name) for size in sizes)))


def keeps_step_with(name: str, other: str, known: Mapping[str, Any], shards: ShardSet) -> bool:
    """Whether a list has a value for each step of the `other`, as actions do and a video's labels do not."""
    payloads, pairs = sampled_payloads(shards), []
    for row, content in enumerate(payloads.contents.tolist()):
        with contextlib.suppress(BadPayloadError, ValueError):  # it does not fall into steps
            cuts = [in_steps(own, known[own]).cuts[0][0] for own in (name, other)]
            pairs.append(list(map(len, cut_up(payloads.spans.view(row), content, cuts)[1])))
    values, steps = np.array(pairs).reshape(-1, 2).T
    if len(pairs) and (values == steps).all():
        return True
    is_proportional = len(set(steps)) > 1 and values.any() and (values * steps.sum() == steps * values.sum()).all()
    if is_proportional or set(values - steps) in ({1}, {-1}) or 2 * (values == steps).sum() > len(pairs):
        raise ValueError(
            f"{name!r} has {values[:4]} values where {other!r} has {steps[:4]} steps, so it may or may not have steps. "
            f"For all of it with each step, pass Step({name!r}, None). "
            "For its own steps, give it offsets in a steps() call of its own."
        )
    return False
