"""features.json, in any of its three forms, as a flat list of leaves."""

from __future__ import annotations

import json
import re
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
_MASK_NAME = re.compile(r"(^|_)(mask|segmentation|annotation|panoptic|instance|trimap|label)s?($|_)", re.IGNORECASE)
_VARIABLE_LANGUAGES = "variableLanguagesPerExample"


class Leaf(NamedTuple):
    path: FeaturePath
    kind: str  # "tensor", "label", "text", "image", "empty" or "unsupported"
    dtype: str = "int64"  # or "string"; for an unsupported leaf, its class
    shape: tuple[int | None, ...] = ()
    encoding: str = "none"  # or "bytes", "zlib" or "sound"
    optional: bool = False
    depth: int = 0  # the sequences around it
    steps: FeaturePath | None = None  # the outermost of them, if that is a Dataset
    inner_steps: tuple[FeaturePath, ...] = ()  # the Datasets that lie directly inside that one, and inside each other
    lengths: tuple[int | None, ...] = ()  # what the sequences state, from outer to inner
    is_exact: bool = False  # an image whose gray levels must be TensorFlow's, so that it is never fused
    annotates: str = ""  # as a Spec's

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def sequence_sizes(self) -> tuple[int | None, ...]:
        """One for each of `depth`, which is less for a single step."""
        return self.lengths[len(self.lengths) - self.depth :]

    def in_sequence(self, length: int | None = None) -> Leaf:
        return self._replace(depth=self.depth + 1, lengths=(*self.lengths, length))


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
        children = content.get("features", {}) if "featuresDict" in node or node.get("proto_cls") else content
        if not children:
            yield at._replace(kind="empty")
        for name, child in children.items():
            yield from leaves(child, at._replace(path=(*at.path, name)), level + 1)
    elif kind == "Dataset":
        yield from leaves(content["feature"], _in_dataset(at), level + 1)
    elif kind == "Sequence":
        length = int(content.get("length") or -1)
        yield from leaves(content["feature"], at.in_sequence(length if length > 0 else None), level + 1)
    elif kind == "TranslationVariableLanguages" or (kind == "Translation" and content.get(_VARIABLE_LANGUAGES)):
        for name in ("language", "translation"):
            yield at.in_sequence()._replace(path=(*at.path, name), kind="text")
    elif kind == "Translation":
        for name in content["languages"]:
            yield at._replace(path=(*at.path, name), kind="text")
    else:
        yield _leaf(kind, content, at)


def with_masks_by_name(found: list[Leaf]) -> list[Leaf]:
    """Many datasets describe a mask as a plain image."""
    images = [leaf for leaf in found if leaf.kind == "image" and leaf.dtype != "float32"]
    named = {leaf for leaf in images if leaf.path and _MASK_NAME.search(leaf.path[-1])}
    masks = named if len(named) < len(images) else set()
    return [leaf._replace(is_exact=True, annotates="mask") if leaf in masks else leaf for leaf in found]


def _in_dataset(at: Leaf) -> Leaf:
    if not at.depth:
        at = at._replace(steps=at.path)
    elif at.steps and at.depth == 1 + len(at.inner_steps):
        at = at._replace(inner_steps=(*at.inner_steps, at.path))
    return at.in_sequence()


def _tensor(content: Any, at: Leaf, default_shape: tuple[int | None, ...]) -> Leaf:
    return at._replace(
        kind="tensor",
        dtype=_dtype(content, "int64"),
        shape=_shape(content, default_shape),
        encoding=str(content.get("encoding") or "none").lower(),
        optional=bool(content.get("optional")),
    )


def _image(kind: str, content: Any, at: Leaf) -> Leaf:
    shape, dtype = _shape(content, (None, None, 3)), _dtype(content, "uint8")
    if kind == "Video":
        at, shape = at.in_sequence(shape[0] or None if len(shape) == 4 else None), shape[-3:]
    if len(shape) not in (3, 4) or (shape[-1] or 0) > 4 or dtype not in ("uint8", "uint16", "float32"):
        return at._replace(kind="unsupported", dtype=f"{kind} of {dtype} and shape {shape}")
    holds_classes = kind == "LabeledImage" or any(content.get(name) for name in ("useColormap", "use_colormap"))
    return at._replace(kind="image", dtype=dtype, shape=shape, is_exact=holds_classes, annotates="mask" * holds_classes)


def _leaf(kind: str, content: Any, at: Leaf) -> Leaf:
    if kind == "Audio" and (content.get("lazyDecode") or content.get("lazy_decode")):
        file_format = content.get("fileFormat") or content.get("file_format")
        audio = _tensor(content, at, (None,))
        if file_format in ("wav", "flac") and audio.encoding == "none" and audio.shape.count(None) < 2:
            return audio._replace(encoding="sound")
    elif kind in ("Tensor", "Scalar", "Audio"):
        tensor = _tensor(content, at, (None,) if kind == "Audio" else ())
        if tensor.encoding in ("none", "bytes", "zlib"):
            return tensor
    if kind in ("Image", "LabeledImage", "Video"):
        return _image(kind, content, at)
    if kind == "BBoxFeature":
        return at._replace(kind="tensor", dtype="float32", shape=(4,), annotates="fractions")
    if kind == "ClassLabel":
        return at._replace(kind="label")
    if kind == "Text" and content.get("use_encoder"):
        return at._replace(kind="tensor", shape=(None,))
    if kind == "Text":  # features.json does not say which are optional
        return at._replace(kind="text", optional=True)
    return at._replace(kind="unsupported", dtype=kind)
