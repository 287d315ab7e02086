"""Episodes and videos as datasets of steps."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

from ..._util.checks import checked_count, optional_count
from ...derived.clips import Clip
from ...derived.made_steps import Computed, Episodes, Made
from ...derived.step_records import StepRecords
from ...derived.step_schema import IsPad
from ...derived.step_tables import StepTables
from ...features.columns import FeaturePath
from ...features.judging import Judge
from ...features.schema import flatten
from ...features.specs import RecordNumber, Valid
from ...records.shard_set import ShardSet
from ...tfds.leaf_decoders import StepsDecoder
from ..loader.stream import Stream
from ..transforms.episodes import Computation, as_values
from .argument_types import SampleTransform
from .base import DatasetBase, refuse_to_derive
from .step_features import (
    StepFeature,
    as_whole,
    features_by_name,
    in_steps,
    keeps_step_with,
    may_have_steps,
    surely_has_steps,
)

Dataset = TypeVar("Dataset", bound=DatasetBase)
_FURTHEST_OFFSET = 2**31


@dataclass(frozen=True)
class Step:
    """One feature of a step, for `steps`.

    Args:
        key: A feature of the dataset, with "/" for nesting. A feature of the whole record comes as it is. With
            `compute`, it may be a list of features.
        offsets: From the step. A list adds a first axis, whose frames share one draw of their transform. Any but 0 adds
            the feature NAME_is_pad, which marks where it reaches past either end; the end step repeats there. `None`
            gives all of a list with each step.
        compute: Gets the whole episode's values of each key as an argument, and returns one row for each step.
            `offsets` and `column` apply to its result.
        default: One step's value, for a dataset that lacks the feature. It adds NAME_is_pad, which is then true.

    Example:
        >>> frames, actions = rio.Step("steps/observation/image", [-1, 0]), rio.Step("steps/action", range(8))
    """

    key: str | Sequence[str]
    offsets: int | Iterable[int] | None = 0
    _: KW_ONLY
    compute: Callable[..., object] | None = None
    default: object = None

    def __post_init__(self) -> None:
        if not (_keys_of(self) and all(isinstance(key, str) for key in _keys_of(self))):
            raise TypeError(
                f"A Step's key is the name of a feature, or with compute= a list of them; got {self.key!r}."
            )
        if self.compute is not None and not (callable(self.compute) and self.offsets is not None):
            raise TypeError("compute must be a function, and gives a row for each step, so offsets cannot be None.")
        if self.offsets is None:
            return
        given = self.offsets.tolist() if hasattr(self.offsets, "tolist") else self.offsets
        try:
            offsets = tuple(map(operator.index, given)) if isinstance(given, Iterable) else operator.index(given)
        except TypeError:
            raise TypeError(f"offsets must be an integer, or a list of them; got {self.offsets!r}.") from None
        object.__setattr__(self, "offsets", offsets)
        if not 0 <= max(map(abs, _offsets_of(self)), default=-1) < _FURTHEST_OFFSET:
            raise ValueError(f"offsets needs one or more, each below {_FURTHEST_OFFSET:,}; got {given!r}.")


def _offsets_of(step: Step) -> tuple[int, ...]:
    return tuple(step.offsets) if isinstance(step.offsets, Iterable) else (step.offsets or 0,)


def _keys_of(step: Step) -> list[Any]:
    return list(step.key) if step.compute and isinstance(step.key, list | tuple) else [step.key]


def _is_absent(step: Step, known: Mapping[str, Any], shards: ShardSet) -> bool:
    """A feature that is stored, and only lacks a spec, is not."""
    unknown = {key for key in _keys_of(step) if key not in known} if step.default is not None else set()
    return bool(unknown) and unknown.isdisjoint(key.name for _, record in Judge(shards).sample for key in record)


def _feature_of(step: Any, known: Mapping[str, Any], shards: ShardSet) -> StepFeature:
    if step.key not in known:
        raise ValueError(f"Step names {step.key!r}, which is not among the dataset's features {list(known)}.")
    feature, moves = known[step.key], step.offsets != 0
    if step.offsets is None:
        return as_whole(step.key, feature)
    if surely_has_steps(step.key, feature):
        return in_steps(step.key, feature)
    other = next((name for name, own in known.items() if surely_has_steps(name, own)), None)
    if may_have_steps(feature) and (moves or not other or keeps_step_with(step.key, other, known, shards)):
        return in_steps(step.key, feature)
    if moves:
        raise ValueError(f"{step.key!r} belongs to the whole record, so it has no steps to offset. Leave offsets out.")
    return as_whole(step.key, feature)


def _clips_of(
    given: Mapping[FeaturePath, Any], known: Mapping[str, Any], shards: ShardSet
) -> tuple[list[Clip], dict[FeaturePath, Any]]:
    """And the spec of each feature of a step. One that is computed has its inputs there, as clips with their specs."""
    clips = []
    specs: dict[FeaturePath, Any] = {}
    for path, step in given.items():
        if isinstance(step, Valid | RecordNumber):
            specs[path] = step
            continue
        if not isinstance(step, Step):
            raise TypeError(f"The feature {'/'.join(path)!r} needs a Step; got {step!r}.")
        clip = Clip(path, (), _offsets_of(step), isinstance(step.offsets, tuple), step.default is not None)
        if _is_absent(step, known, shards):
            specs[path], clip = Made(as_values(step.default)), clip._replace(is_absent=True)
        elif step.compute:
            inputs = (_feature_of(Step(key), known, shards) for key in _keys_of(step))
            specs[path] = [(Clip(path, cuts, (0,), False), spec) for spec, cuts in inputs]
        else:
            specs[path], cuts = _feature_of(step, known, shards)
            clip = clip._replace(cuts=cuts)
        clips.append(clip)
        if clip.marks_ends and clip.pad_path in given:
            raise ValueError(f"The name {clip.pad_path[-1]!r} is taken by the marks of {path[-1]!r}. Choose another.")
        if clip.marks_ends:
            specs[clip.pad_path] = IsPad(clip.is_stacked)
    return clips, specs


def steps(
    dataset: Dataset,
    features: Mapping[str, Step | Valid | RecordNumber],
    *,
    transform: SampleTransform = None,
    stride: int = 1,
    per_record: int | None = None,
) -> Dataset:
    """The same kind of dataset, with the same settings, whose samples are steps. Unshuffled, they come in order.

    The first use scans the shards for where each step is. After that, only the wanted frames are read.

    Args:
        dataset: RLDS episodes, videos, or records with `sequence=True` features.
        features: A `Step` for each name. `Valid()` and `RecordNumber()` work too.
        transform: As for any dataset, by these names.
        stride: Takes every so many steps as samples. Offsets still count stored steps.
        per_record: Draws this many steps of each record anew each epoch, where the clip fits if it can. A stream that
            is not shuffled takes evenly spaced ones, the same in each epoch.

    Example:
        >>> episodes = rio.from_tfds("bridge/1.0.0", "train", shuffle=True)
        >>> stream = rio.steps(episodes, {"image": rio.Step("steps/observation/image", [-1, 0])})
    """
    if not isinstance(dataset, DatasetBase):
        raise TypeError(f"steps() takes a dataset; got a {type(dataset).__name__}. For a mix, mix the steps of each.")
    refuse_to_derive(dataset, "steps")
    stride, per_record = checked_count("stride", stride, 1), optional_count("per_record", per_record, 1)
    source, found = dataset._source, dataset._processing.found_specs
    if any(isinstance(spec, StepsDecoder) and not spec.is_whole for spec in found.values()):
        raise ValueError("steps() takes whole episodes. Leave steps= and window= out of from_tfds, and use stride=.")
    if not isinstance(features, Mapping):
        raise TypeError(f'features must be a dict, such as {{"action": Step("steps/action")}}; got {features!r}.')
    given = dict(flatten(features))
    clips, specs = _clips_of(given, features_by_name(found, dataset._described), dataset._shard_set)
    inputs = {path: own for path, own in specs.items() if isinstance(own, list)}
    cuts = [cut for clip in (*clips, *(clip for own in inputs.values() for clip, _ in own)) for cut, _ in clip.cuts]
    if not any(cut.has_steps for cut in cuts):
        raise ValueError(
            "None of these features has steps. Name one of an RLDS episode, a video, or a spec with sequence=True "
            "or a shape that starts with None."
        )
    shards, tables = dataset._shard_set, StepTables(dataset._shard_set, cuts, source.selection)
    seed, skips = source.options.seed, source.errors.skips
    is_in_order = isinstance(dataset, Stream) and not source.options.shuffle
    seed_of_clips = None if is_in_order else seed
    records = StepRecords(shards, source.selection, clips, tables, stride, per_record, seed_of_clips, skips)
    for path, own in inputs.items():
        has_steps = [clip.cuts[0][0].has_steps for clip, _ in own]
        episodes = Episodes(shards, tables, own, Computation(given[path].compute, has_steps, shards, seed))
        examples = episodes.results(*records.first_episode())
        specs[path] = Computed(examples[0][0, ...] if examples else np.zeros((), np.float32), episodes)
    stepped = dataset._derived(records, features, specs, transform)
    keys = {
        "/".join(path): str(step.key) for path, step in given.items() if isinstance(step, Step) and not step.compute
    }
    stepped.class_names = {name: dataset.class_names[key] for name, key in keys.items() if key in dataset.class_names}
    return stepped
