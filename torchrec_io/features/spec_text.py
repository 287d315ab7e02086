"""Specs from text such as "Float(shape=(28, 28))", for configuration files. Nothing is executed."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from . import specs

_NAMES = (
    "Int64",
    "Float",
    "Bytes",
    "Text",
    "Hashed",
    "Lookup",
    "Image",
    "Mask",
    "Boxes",
    "KeyPoints",
    "Audio",
    "Raw",
    "TensorProto",
    "RecordNumber",
    "Valid",
)


def parse_spec(text: str) -> specs.Spec:
    try:
        node = ast.parse(text.strip().removeprefix("rio."), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        if isinstance(call.func, ast.Name) and call.func.id in _NAMES:
            arguments = [ast.literal_eval(argument) for argument in call.args]
            options = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
            return getattr(specs, call.func.id)(*arguments, **options)
        problem = f"Its name must be one of {list(_NAMES)}."
    except (SyntaxError, ValueError, TypeError) as error:
        problem = str(error)
    raise ValueError(f'{text!r} is not a spec with plain values, such as "Float(shape=(28, 28))". {problem}')


def with_specs_parsed(features: Any) -> Any:
    if isinstance(features, Mapping):
        return {name: with_specs_parsed(spec) for name, spec in features.items()}
    return parse_spec(features) if isinstance(features, str) else features
