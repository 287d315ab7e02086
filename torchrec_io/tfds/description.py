"""features.json, in any of its three forms, as a flat list of leaves."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._util.limits import NESTING
from ..features.columns import FeaturePath
from ..payloads.dtypes import dtype_name

# The key that holds a node's content, and the class that it stands for. Subclasses keep the key.
_CLASSES = {
    "featuresDict": "FeaturesDict",
    "sequence": "Sequence",
    "tensor": "Tensor",
    "classLabel": "ClassLabel",
    "image": "Image",
    "video": "Video",
    "audio": "Audio",
    "text": "Text",
    "boundingBox": "BBoxFeature",
    "translation": "Translation",
}


class Leaf(NamedTuple):
    path: FeaturePath
    kind: str  # "tensor", "label", "text", "image" or "unsupported"
    dtype: str = "int64"  # or "string"; for an unsupported leaf, its class
    shape: tuple[int | None, ...] = ()
    encoding: str = "none"
    optional: bool = False
    depth: int = 0  # the sequences around it
    steps: FeaturePath | None = None  # the outermost of them, if that is a Dataset

    @property
    def key(self) -> str:
        return "/".join(self.path)


def _class_and_content(node: Any) -> tuple[str, Any]:
    name = (node.get("pythonClassName") or node.get("type") or "").rpartition(".")[2]
    for key, kind in _CLASSES.items():
        if key in node:
            return name if name in ("Dataset", "TranslationVariableLanguages") else kind, node[key]
    content = node["jsonFeature"]["json"] if "jsonFeature" in node else node.get("content", {})
    return name, json.loads(content) if isinstance(content, str) else content


def _shape(content: Any, default: tuple[int | None, ...] = ()) -> tuple[int | None, ...]:
    if (shape := content.get("shape")) is None:
        return default
    sizes = shape.get("dimensions", []) if isinstance(shape, dict) else shape
    return tuple(None if size is None or int(size) < 0 else int(size) for size in sizes)


def _dtype(content: Any, default: str) -> str:
    name = content.get("dtype") or default
    return "string" if name in ("string", "str", "object") else dtype_name(name)


def leaves(node: Any, at: Leaf = Leaf((), ""), level: int = 0) -> Iterator[Leaf]:  # noqa: B008
    NESTING.check(level, "features.json")
    kind, content = _class_and_content(node)
    if kind == "FeaturesDict":
        children = content["features"] if "featuresDict" in node or "proto_cls" in node else content
        for name, child in children.items():
            yield from leaves(child, at._replace(path=(*at.path, name)), level + 1)
    elif kind in ("Sequence", "Dataset"):
        steps = at.path if kind == "Dataset" and not at.depth else at.steps
        yield from leaves(content["feature"], at._replace(depth=at.depth + 1, steps=steps), level + 1)
    elif kind.startswith("Translation"):
        variable = kind != "Translation" or content.get("variableLanguagesPerExample", False)
        for name in ("language", "translation") if variable else content["languages"]:
            yield at._replace(path=(*at.path, name), kind="text", depth=at.depth + variable)
    else:
        yield _leaf(kind, content, at)


def _leaf(kind: str, content: Any, at: Leaf) -> Leaf:
    if kind in ("Tensor", "Scalar"):
        encoding, optional = str(content.get("encoding") or "none").lower(), bool(content.get("optional"))
        if encoding in ("none", "bytes", "zlib"):
            return at._replace(
                kind="tensor",
                dtype=_dtype(content, "int64"),
                shape=_shape(content),
                encoding=encoding,
                optional=optional,
            )
    if kind in ("Image", "Video"):
        shape = _shape(content, (None, None, 3))[-3:]
        return at._replace(
            kind="image", dtype=_dtype(content, "uint8"), shape=shape, depth=at.depth + (kind == "Video")
        )
    if kind == "Audio" and not content.get("lazyDecode"):
        return at._replace(kind="tensor", dtype=_dtype(content, "int64"), shape=_shape(content, (None,)))
    if kind == "BBoxFeature":
        return at._replace(kind="tensor", dtype="float32", shape=(4,))
    if kind == "ClassLabel":
        return at._replace(kind="label")
    if kind == "Text" and not content.get("use_encoder"):
        return at._replace(kind="text", optional=bool(content.get("optional")))
    return at._replace(kind="unsupported", dtype=kind)
