"""The specs that give what a survey found, with nothing lost. A guess says that it is one."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..features import specs
from ..images.boxes import SHARE_OF_BAD_BOXES
from ..images.layouts import PixelLayout
from ..payloads.stored import Kind
from .survey import BOX_LIST, FeatureSurvey, Survey

_MASK_NAME = re.compile(r"mask|(^|[/_.])seg|annotation|label|semantic|instance|trimap|(^|[/_.])gt($|[/_.])", re.I)
_PICTURE_NAME = re.compile("im(a)?g", re.IGNORECASE)
_EDGE = re.compile(r"(.*?)x(_?)min(s?)", re.DOTALL)
_SOUNDS = {f"{kind} file" for kind in ("WAV", "FLAC", "Ogg", "MP3", "AIFF")}
_POINTS = re.compile(r"(.*(?:key_?point|landmark)s?)([/_.]x)?", re.IGNORECASE | re.DOTALL)
_LEAST_ARRAY_BYTES = 16  # shorter text may fit a stored shape by chance
_PALETTES = {PixelLayout.PALETTE, PixelLayout.PALETTE_ALPHA}
_ONE_NUMBER = {PixelLayout.GRAY, PixelLayout.DEEP_GRAY, *_PALETTES}
_WITH_ALPHA = {PixelLayout.COLOUR_ALPHA, PixelLayout.GRAY_ALPHA, PixelLayout.PALETTE_ALPHA}


class Suggestion(NamedTuple):
    spec: specs.Spec | None  # None where no spec reads every record
    note: str = ""


def _image_suggestion(feature: FeatureSurvey, options: dict[str, Any], saw_all: bool) -> Suggestion:
    layouts, name = feature.layouts - {PixelLayout.DAMAGED}, feature.key.name
    if PixelLayout.UNSUPPORTED in layouts:
        return Suggestion(specs.Bytes(**options), "image files that Image cannot decode whole")
    if PixelLayout.FRAMES in layouts:
        return Suggestion(specs.Bytes(**options), "image files with several frames; Image(first_frame=True) gives one")
    has_steps = feature.key.sequence or name.startswith("steps/")
    is_stack = options["shape"] != ()
    if layouts and layouts <= _ONE_NUMBER and _MASK_NAME.search(name) and not has_steps and feature.sizes_agree:
        return Suggestion(specs.Mask(shape=(None,) if is_stack else ()))
    if layouts and layouts <= _PALETTES and len(feature.palettes) == 1:
        note = "a guess: palette indexes, as of a mask; mode='RGBA' gives their colours"
        return Suggestion(specs.Image(None, **options), note)
    if layouts & {PixelLayout.DEEP_GRAY, PixelLayout.OTHER} or layouts == {PixelLayout.GRAY_ALPHA}:
        note = "each file's own channels and depth; mode='RGB' makes them alike" if len(layouts) > 1 else ""
        return Suggestion(specs.Image(None, **options), note)
    if layouts == {PixelLayout.GRAY}:  # "L" would take the colour from a file outside the sample
        return Suggestion(specs.Image("L" if saw_all else None, **options))
    is_guess = layouts & _PALETTES and (layouts <= _ONE_NUMBER or _MASK_NAME.search(name))
    note = "a guess: the palettes' colours; mode=None gives their indexes" if is_guess else ""
    return Suggestion(specs.Image("RGBA" if layouts & _WITH_ALPHA else "RGB", **options), note)


def _strings_suggestion(feature: FeatureSurvey, options: dict[str, Any], saw_all: bool) -> Suggestion:
    types = {content.split()[-1] for content in feature.contents}
    if types == {"image"}:
        return _image_suggestion(feature, options, saw_all)
    if types == {"tensor"}:
        return Suggestion(specs.TensorProto(**options))
    if types - {"empty"} == {"file"}:
        kinds = " or ".join(sorted(feature.contents))
        if feature.contents <= _SOUNDS and options["shape"] == ():
            return Suggestion(specs.Audio(sequence=feature.key.sequence), f"{kinds}; rate= resamples")
        return Suggestion(specs.Bytes(**options), f"{kinds}: rio.Decoded(function) decodes it")
    is_text = bool(types) and types <= {"text", "empty"}
    are_single_bytes = feature.sizes.fixed == 1 and feature.lengths.high > 1
    is_one_array = (are_single_bytes or options["shape"] == ()) and "default" not in options and not feature.nulls
    size = feature.lengths if are_single_bytes else feature.sizes
    is_shaped = is_one_array and feature.arrays.has_stored_shape and size.high >= _LEAST_ARRAY_BYTES
    if is_text and (feature.are_base64 or not is_shaped):
        return Suggestion(specs.Text(**options))
    is_plain = types <= {"binary", "text", "empty", "file"} or feature.arrays.has_stored_shape
    guess = feature.arrays.guess(size.fixed) if is_one_array and is_plain else None
    if are_single_bytes and is_one_array and not feature.arrays.has_stored_shape:
        guess = "uint8", (size.fixed,)
    if guess is None:
        return Suggestion(specs.Bytes(**options))
    unknown = "dtype is" if feature.arrays.has_stored_shape else "dtype and shape are"
    spec: specs.Spec = specs.Raw(*guess, sequence=feature.key.sequence)
    if _MASK_NAME.search(feature.key.name) and "int" in guess[0] and len(guess[1]) == 2 and not feature.key.sequence:
        spec = specs.Mask(raw=guess[0], shape=guess[1])
    return Suggestion(spec, f"a guess: its {unknown} not stored")


def suggestion_for(feature: FeatureSurvey, survey: Survey) -> Suggestion:
    if len(feature.kinds) > 1:
        return Suggestion(None, "has different kinds in different records; features=None reads it")
    length = None if feature.nulls else feature.lengths.fixed
    options: dict[str, Any] = {"sequence": feature.key.sequence}
    if feature.present < survey.records:
        options["default"] = []
        length = length if feature.key.sequence else None
    options["shape"] = () if length == 1 else (length or None,)
    if feature.kinds == {Kind.INT64}:
        return Suggestion(specs.Int64(**options))
    if feature.kinds == {Kind.FLOAT}:
        return Suggestion(specs.Float(dtype="float64" if feature.is_float64 else "float32", **options))
    return _strings_suggestion(feature, options, survey.saw_all)


def _picture_among(found: dict[str, Suggestion]) -> str | None:
    """The feature that masks and boxes are likeliest to lie on."""

    def is_picture(name: str, spec: Any) -> bool:
        if isinstance(spec, specs.Raw):
            return len(spec.shape) in (2, 3) and not spec.sequence
        return isinstance(spec, specs.Image) and not (spec.shape or spec.sequence)

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        return not _PICTURE_NAME.search(name), getattr(found[name].spec, "mode", None) != "RGB", len(name)

    return min((name for name, (spec, _) in found.items() if is_picture(name, spec)), key=unlikeliness, default=None)


def _box_suggestions(survey: Survey, found: dict[str, Suggestion], picture: str) -> Iterator[tuple[str, Suggestion]]:
    with_values = (own for own in survey.features if own.values.low is not None and not own.key.sequence)
    numbers = {own.key.name: own for own in with_values if own.kinds in ({Kind.FLOAT}, {Kind.INT64})}
    for name, feature in numbers.items():
        if edge := _EDGE.fullmatch(name):
            prefix, joint, ending = edge.groups()
            keys = [f"{prefix}{axis}{joint}{side}{ending}" for side in ("min", "max") for axis in "xy"]
            edges = [numbers[key] for key in keys if key in numbers]
            if len(edges) < 4 or any((own.kinds, own.counts) != (feature.kinds, feature.counts) for own in edges):
                continue
            normalized = _are_fractions(edges)
            own_name = "boxes" if "boxes" not in found else f"{prefix}boxes"
            if own_name not in found:
                note = f"a guess: stored in {'fractions of the image' if normalized else 'pixels'}"
                yield own_name, Suggestion(specs.Boxes(key=keys, image=picture, normalized=normalized), note)
        elif BOX_LIST.search(name) and feature.are_rows_of_four:
            yield name, _flat_boxes(feature, found[name], picture)
        elif points := _POINTS.fullmatch(name):
            yield from _points(feature, numbers.get(f"{name[:-1]}y") if points[2] else feature, found, picture)


def _points(
    xs: FeatureSurvey, ys: FeatureSurvey | None, found: dict[str, Suggestion], picture: str
) -> Iterator[tuple[str, Suggestion]]:
    """One list may also hold triples, so KeyPoints is only offered for it."""
    if ys is xs:
        spec = specs.KeyPoints(image=picture, normalized=_are_fractions([xs]))
        yield xs.key.name, found[xs.key.name]._replace(note=f"or, if they are x, y pairs, rio.{spec!r}")
    elif ys and (xs.kinds, xs.counts) == (ys.kinds, ys.counts) and "points" not in found:
        spec = specs.KeyPoints(key=[xs.key.name, ys.key.name], image=picture, normalized=_are_fractions([xs, ys]))
        yield (
            "points",
            Suggestion(spec, f"a guess: stored in {'fractions of the image' if spec.normalized else 'pixels'}"),
        )


def _are_fractions(features: list[FeatureSurvey]) -> bool:
    return all(own.kinds == {Kind.FLOAT} and 2 * own.with_fractions > own.with_numbers for own in features)


def _flat_boxes(feature: FeatureSurvey, plain: Suggestion, picture: str) -> Suggestion:
    """Nothing stores their order. Boxes is only offered where it would change the numbers by a guess."""
    normalized = _are_fractions([feature])
    is_like_tfds = normalized and feature.key.name.endswith("bbox")
    holds_sizes = feature.inverted > SHARE_OF_BAD_BOXES * feature.with_numbers
    format = "XYWH" if holds_sizes else "YXYX" if is_like_tfds else "XYXY"
    boxes = specs.Boxes(image=picture, format=format, normalized=normalized)
    if format == "XYXY" and not normalized and feature.values.high < 2**24:
        return Suggestion(boxes, "a guess: stored as left, top, right and bottom")
    return plain._replace(note=f"or, as a guess, rio.{boxes!r}")


def suggestions_for(survey: Survey) -> dict[str, Suggestion]:
    """By the name in a sample."""
    found: dict[str, Suggestion] = {}
    context_names = {feature.key.name for feature in survey.features if not feature.key.sequence}
    for feature in survey.features:
        name, (spec, note) = feature.key.name, suggestion_for(feature, survey)
        if isinstance(spec, specs.StoredSpec) and feature.key.sequence and name in context_names:
            name, spec = f"feature_lists/{name}", dataclasses.replace(spec, key=name)
        found[name] = Suggestion(spec, note)
    if picture := _picture_among(found):
        for name, (spec, note) in found.items():
            if isinstance(spec, specs.Mask) and spec.is_stack:
                found[name] = Suggestion(dataclasses.replace(spec, image=picture), note)
        for name, suggestion in _box_suggestions(survey, found, picture):
            found[name] = suggestion
    return found
