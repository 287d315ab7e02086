"""The samples of a sound file, as TFDS gives them for an Audio with `lazy_decode`."""

from __future__ import annotations

from .._util.arrays import Array, Buffer
from ..payloads.messages import BadPayloadError
from ..payloads.sound import integer_samples

_ADVICE = "Pass features= a dict that reads it with Audio() or Bytes()"


def samples_like_tfds(data: Buffer, channels: int) -> Array:
    """An int64 array of shape (samples, channels)."""
    try:
        samples = integer_samples(data)
    except BadPayloadError as error:
        raise BadPayloadError(f"it {error}. {_ADVICE}") from None
    if (stored := samples.shape[1]) == channels:
        return samples
    if stored == 1:
        return samples.repeat(channels, axis=1)
    if channels != 1:
        raise BadPayloadError(f"it has {stored} channels, and features.json states {channels}. {_ADVICE}")
    # Each rounds as pydub does, which TFDS calls.
    return samples.sum(axis=1, keepdims=True) // 2 if stored == 2 else (samples // stored).sum(axis=1, keepdims=True)
