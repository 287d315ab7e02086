"""An array with no spec is stored flat. This keeps a converted one from losing its shape."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..errors import FeatureError
from ..features.encoding import BadValueError, encoded_image, encoded_mask

_CHANNELS = (1, 3, 4)


def _encoder_for(value: Any) -> Any:
    dtype, shape = str(value.dtype).removeprefix("torch."), tuple(value.shape)
    if type(value).__name__ == "Mask" and shape[:-2] in ((), (1,)):
        return encoded_mask
    channels = {"uint8": _CHANNELS, "uint16": (1,)}.get(dtype, ())
    return encoded_image if len(shape) == 3 and (shape[0] in channels or shape[2] in channels) else None


class SampleShapes:
    """A feature's first value decides whether it is an image."""

    def __init__(self, has_spec: Collection[str]) -> None:
        self._has_spec = has_spec
        self._encoders: dict[str, Any] = {}
        self._shapes: dict[str, tuple[int | None, ...]] = {}

    def kept(self, sample: Mapping[str, Any], number: int, prefix: str = "") -> Mapping[str, Any]:
        for key, value in sample.items():
            if isinstance(value, dict):
                sample = {**sample, key: self.kept(value, number, f"{prefix}{key}/")}
            elif getattr(value, "ndim", 0) > 1 and (name := f"{prefix}{key}") not in self._has_spec:
                try:
                    sample = {**sample, key: self._stored(name, value)}
                except BadValueError as error:
                    advice = f"Pass features={{{name!r}: TensorProto()}}, which stores each shape, and read it so"
                    raise FeatureError(f"Sample {number}: {name!r} {error}. {advice}.") from None
        return sample

    def _stored(self, name: str, value: Any) -> Any:
        if encode := self._encoders.setdefault(name, _encoder_for(value)):
            return encode(value)
        before = self._shapes.get(name, tuple(value.shape))
        shared = tuple(old if old == new else None for old, new in zip(before, value.shape, strict=False))
        if len(before) != value.ndim or shared.count(None) > 1:  # a spec can work out one size
            raise BadValueError(f"has shape {tuple(value.shape)} after {before}, and a flat list would not tell which")
        self._shapes[name] = shared
        return value
