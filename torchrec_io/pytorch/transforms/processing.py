"""`features`, `transform` and `as_tuple`, as a schema for our threads and the user's remaining code."""

from __future__ import annotations

import copy
import dataclasses
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...derived.clips import pad_path_of
from ...derived.common import DerivedRecords
from ...derived.step_schema import IsPad
from ...errors import printable
from ...features.columns import FeaturePath
from ...features.schema import OpenSchema, Schema, SpecSchema, TensorSchema, flatten
from ...features.specs import TensorProto, Valid
from ...images.recipe import ImagePlan
from ...pipeline.source import Source
from ...records.protocol import Records
from ..adapters.internals import call_before_iterating, restart_persistent_workers
from ..adapters.stock_loader import holds_no_other_dataset, innermost
from .albumenting import adapted
from .fusion.snapshot import snapshot
from .fusion.splitting import Function, Fusion, split_feature, split_sample
from .joint import followers_of, for_whole_samples, with_followers
from .user_code import Call, ForEachFrame, KeepingValid, UserCode, parse_message, user_code_for, with_place

Specs: TypeAlias = Mapping[FeaturePath, Any]
_PLACE = "place in the mix"
_persistent_loaders: weakref.WeakSet[Any] = weakref.WeakSet()  # whose workers may hold an old transform
call_before_iterating(lambda loader: _persistent_loaders.add(loader) if loader.persistent_workers else None)


def _paths_by_name(specs: Mapping[FeaturePath, Any]) -> dict[str, FeaturePath]:
    """Of features, and of the dicts that hold them."""
    return {"/".join(path[:depth]): path[:depth] for path in specs for depth in range(1, len(path) + 1)}


def _by_feature(transform: Mapping[str, Any], specs: Mapping[FeaturePath, Any]) -> dict[FeaturePath, Function]:
    inside = {path: None for spec in specs.values() for path in getattr(spec, "inner_paths", ())}
    known = _paths_by_name({**inside, **specs})
    functions = {}
    for path, function in flatten(transform):
        name = "/".join(path)
        if specs and name not in known:
            raise ValueError(f"transform names {name!r}, which is not among the features {list(known)}.")
        if not callable(function):
            raise TypeError(f"The transform of {name!r} must be callable; got {function!r}.")
        functions[known.get(name, path)] = adapted(function)
    return functions


def _payload_parsers(features: Any) -> list[Call]:
    if features is None or features is bytes or isinstance(features, Mapping | TensorProto):
        return []
    if hasattr(features, "FromString"):
        return [Call((), functools.partial(parse_message, features), "parse")]
    if callable(features):
        return [Call((), features, "parse")]
    raise TypeError(
        "features must be a dict of specs, None, bytes, TensorProto(), a message class or a function; "
        f"got {features!r}."
    )


def specs_in(features: Any) -> dict[FeaturePath, Any]:
    return dict(flatten(features)) if isinstance(features, Mapping) else {}


def _tuple_paths(
    names: Sequence[str] | None, features: Any, specs: Mapping[FeaturePath, Any]
) -> tuple[FeaturePath, ...]:
    if names is None:
        return ()
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f'as_tuple must be some feature names, such as ("image", "label"); got {names!r}.')
    if features is bytes or isinstance(features, TensorProto):
        given = "bytes" if features is bytes else features
        raise ValueError(
            f"as_tuple names features, and features={given} gives the payload alone. Leave one of them out."
        )
    known = _paths_by_name(specs)
    if known and (unknown := [name for name in names if name not in known]):
        raise ValueError(f"as_tuple names {unknown[0]!r}, which is not among the features {list(known)}.")
    return tuple(known.get(name, (name,)) for name in names)


class Division(NamedTuple):
    schema: Schema
    user_code: UserCode | None
    as_tuple: tuple[FeaturePath, ...]
    accounts: dict[str, str]  # of what is fused, by the transform's place
    place_name: str  # as a Source's


@dataclasses.dataclass(eq=False)
class Processing:
    """What a dataset does with its records. It follows changes to the transform."""

    records: Records
    features: Any
    transform: Any
    as_tuple: Sequence[str] | None
    seeded: bool
    found_specs: Mapping[FeaturePath, Any]  # those of `features`, made to fit the stored data
    adds_valid: bool = False
    earlier: Processing | None = None  # in a mix: the stream's own, whose transform runs first
    place: tuple[str, int] | None = None  # and the feature that says which stream this is, with its value

    def __post_init__(self) -> None:
        self._divided = snapshot(self.transforms), self._divide()

    @property
    def transforms(self) -> list[Any]:
        return [self.earlier and self.earlier.transform, self.transform]

    def copy(self) -> Processing:
        return copy.copy(self)

    def set_transform(self, transform: Any) -> None:
        self._divided = dataclasses.replace(self, transform=transform)._divided  # first, since it may raise
        self.transform = transform
        for loader in list(_persistent_loaders):
            dataset = innermost(loader.dataset)
            if not holds_no_other_dataset(dataset) or any(self in (own, own.earlier) for own in dataset._processings()):
                restart_persistent_workers(loader)

    def division(self) -> Division:
        settings = snapshot(self.transforms)
        if settings != self._divided[0]:
            self._divided = settings, self._divide()
        return self._divided[1]

    def applied_to(self, source: Source) -> Source:
        """The same object, unless the transform has changed since that was made."""
        schema, user_code, as_tuple, _, place_name = self.division()
        if source.schema is schema:
            return source
        return dataclasses.replace(source, schema=schema, transform=user_code, as_tuple=as_tuple, place_name=place_name)

    def asks_for_valid(self) -> bool:
        names = ("/".join(path) for path, spec in self.found_specs.items() if isinstance(spec, Valid))
        return any(name in (self.as_tuple or [name]) for name in names)

    def account(self) -> list[str]:
        """Lines that say what is fused."""
        texts = (f"{place}: {account}" for place, account in self.division().accounts.items())
        return [printable(line) for text in texts for line in text.split("\n")]

    def _divide(self) -> Division:
        all_specs = {**self.found_specs, ("valid",): Valid()} if self.adds_valid else self.found_specs
        as_tuple = _tuple_paths(self.as_tuple, self.features, all_specs)
        wanted = as_tuple or [()]
        specs = {path: spec for path, spec in all_specs.items() if any(path[: len(own)] == own for own in wanted)}
        place_name, first = self.place[0] if self.place else "", "/".join(as_tuple[0]) if as_tuple else None
        earlier, own = ({first: one} if first and callable(one) else one for one in self.transforms)
        steps = _Steps(specs, all_specs, self.adds_valid, _payload_parsers(self.features))
        steps.add(earlier, "")
        if self.place and (callable(own) or (isinstance(own, Mapping) and place_name in own)):
            steps.add_place(*self.place)
            place_name = ""  # the transform decides whether it stays
        steps.add(own, "mix's " * (earlier is not None))
        schema = self._schema(specs, steps.plans, all_specs)
        user_code = user_code_for(steps.calls, self.records, schema, seeded=self.seeded)
        as_tuple += ((self.place[0],),) if as_tuple and self.place else ()
        return Division(schema, user_code, as_tuple, steps.accounts, place_name)

    def _schema(self, specs: Specs, plans: Mapping[FeaturePath, ImagePlan], all_specs: Specs) -> Schema:
        if isinstance(self.records, DerivedRecords):
            return self.records.schema(specs, plans)
        if isinstance(self.features, Mapping):
            return SpecSchema(specs, plans, all_specs)
        if isinstance(self.features, TensorProto):
            return TensorSchema(self.features)
        return OpenSchema() if self.features is None else Schema()


@dataclasses.dataclass
class _Steps:
    """Of transforms that run one after another: what is fused, and what is called."""

    specs: Specs
    all_specs: Specs
    adds_valid: bool
    calls: list[Call]
    plans: dict[FeaturePath, ImagePlan] = dataclasses.field(default_factory=dict)
    accounts: dict[str, str] = dataclasses.field(default_factory=dict)
    is_rebuilt: bool = False  # so the specs no longer tell a sample's features

    def add_place(self, name: str, place: int) -> None:
        self.calls.append(Call((), functools.partial(with_place, name, place), _PLACE))
        self.is_rebuilt = True

    def add(self, transform: Any, whose: str) -> None:
        if callable(transform):
            self._add_for_samples(adapted(transform), whose)
        elif isinstance(transform, Mapping):
            self._add_by_feature(transform, whose)
        elif transform is not None:
            raise TypeError(f"transform must be a callable, or a dict of them by feature; got {transform!r}.")

    def _keep(self, path: FeaturePath, fusion: Fusion, function: Function, title: str) -> Function | None:
        """Returns what is left to call."""
        earlier = [*self.plans, *(call.path for call in self.calls if call.seed_name != _PLACE)]
        followers = fusion.plan and fusion.plan.followers
        moved = [path, *(followers.paths if followers else ())]
        if fusion.plan and any(one[: len(own)] == own for one in moved for own in earlier):
            fusion = Fusion(None, function, "in Python, because it follows another transform")
        plan, rest, self.accounts[title] = fusion
        if plan:
            self.plans[path] = plan
        return rest

    def _add_for_samples(self, transform: Function, whose: str) -> None:
        if (rest := self._keep(*split_sample(self.specs, transform), transform, f"{whose}transform")) is not None:
            rest = for_whole_samples(rest, self.specs)
            self.calls.append(Call((), KeepingValid(rest) if self.adds_valid else rest, whose))
            self.is_rebuilt = True

    def _add_by_feature(self, transform: Mapping[str, Any], whose: str) -> None:
        functions = _by_feature(transform, {} if self.is_rebuilt else self.specs)
        for path, function in functions.items():
            name, title = whose + "/".join(path), f"{whose}transform of {'/'.join(path)!r}"
            if followers := {own: self.specs[own] for own in followers_of(path, functions, self.specs, self.all_specs)}:
                fusion = split_sample({path: self.specs[path], **followers}, function)[1]
                if (rest := self._keep(path, fusion, function, title)) is not None:
                    self.calls.append(Call((), with_followers(rest, path, followers), name))
            elif (rest := self._keep(path, split_feature(self.specs.get(path), function), function, title)) is not None:
                is_clip = self.all_specs.get(pad_path_of(path)) == IsPad(is_stacked=True)
                self.calls.append(Call(path, ForEachFrame(rest) if is_clip else rest, name))
