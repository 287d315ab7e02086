"""Sound files."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.arrays import Array
from ..._util.checks import optional_count
from ..._util.spans import Spans
from ...errors import CorruptRecordError, LimitError
from ...images.recipe import ImagePlan
from ...order.permutation import random_fractions
from ...payloads import sound
from ...payloads.messages import BadPayloadError
from ...payloads.stored import Key, Values
from ..columns import Rule
from ..decoders import Context, Decoder, StringsDecoder
from ..encoding import BYTES, BadValueError, as_array
from ..footprint import Footprint
from ..judging import Judge
from ..parsing import Stored, row_error
from .base import Spec, StoredSpec, ValueType


@dataclass(frozen=True, repr=False, kw_only=True)
class Audio(StoredSpec):
    """A WAV, FLAC, Ogg or MP3 file as float32 of shape (channels, time). It needs the extra `audio`.

    It is decoded on the loader's threads. A batch is `Padded` along time.

    Args:
        rate: Samples a second, to resample to. By default the files' own, which must then agree.
        mono: Whether the channels are averaged into one.
        crop: A number of samples: from a random place in a shuffled stream, and from the middle otherwise. Only those
            are decoded. A shorter sound comes whole, and batches have this width.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> features = {"speech": rio.Audio(rate=16000, mono=True, crop=32000)}
    """

    rate: int | None = None
    mono: bool = False
    crop: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("rate", "crop"):
            self._set(name, optional_count(name, getattr(self, name), 1))

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        sound.libraries()
        return AudioDecoder(self, name)

    def value_type(self) -> ValueType | None:
        return ValueType("float32", (*self.whole_shape, None, None))

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        if isinstance(value, BYTES):
            return [bytes(value)]
        samples = as_array(value)
        if not self.rate or samples.dtype.kind != "f" or samples.ndim not in (1, 2):
            raise BadValueError("needs a file's bytes, or floats of shape (channels, time) and a spec with rate=")
        return [sound.as_wav(np.atleast_2d(samples).astype(np.float32), self.rate)]

    def judged(self, name: str, judge: Judge) -> Spec:
        key = str(self.key or name)
        rates: dict[int, int] = {}  # each with a record that has it
        channels: dict[int, int] = {}
        for number, data in judge.first_values(Key(key, self.sequence)):
            with contextlib.suppress(BadPayloadError, LimitError), sound.opened(data) as file:
                rates[file.samplerate] = channels[file.channels] = number
        if len(rates) > 1 and not self.rate:
            raise judge.refusal(max(rates.values()), key, f"has the rates {sorted(rates)}. Pass rate= to resample.")
        if len(channels) > 1 and not self.mono:
            raise judge.refusal(max(channels.values()), key, f"has {sorted(channels)} channels. Pass mono=True.")
        return dataclasses.replace(self, rate=self.rate or next(iter(rates), None))


@dataclass(frozen=True, repr=False, kw_only=True)
class AudioLengths(Audio):
    """Arrays with no values and a row for each sample, from the headers alone."""


class AudioDecoder(StringsDecoder):
    is_native = True  # its Python is short beside the libraries' work

    def __init__(self, spec: Audio, name: str) -> None:
        super().__init__(spec, name)
        self._spec, self.is_random = spec, spec.crop is not None
        self.form = f"sound at {spec.rate} Hz" if spec.rate else None
        self.rule = Rule(as_list=True) if spec.sequence else Rule(1, max_length=spec.crop, sizes=(-1, -1))
        self.footprint = Footprint(16 * spec.crop) if spec.crop else Footprint(inflates=True)

    def _samples(self, data: memoryview, place: float | None) -> Array:
        with sound.opened(data) as file:
            rate = self._spec.rate or file.samplerate
            whole = sound.length_at(file, rate)
            length = min(self._spec.crop or whole, whole)
            if isinstance(self._spec, AudioLengths):
                return np.empty((length, 0))
            start = (whole - length) // 2 if place is None else int(place * (whole - length + 1))
            return sound.samples_of(file, rate, self._spec.mono, range(start, start + length))

    def _decode_all(self, strings: Spans, rows: Array, stored: Sequence[Stored], context: Context) -> list[Any]:
        draws = random_fractions(context.seeds_for(self.name)[rows], np.zeros(1))
        sounds, key = [], self.fields[0].key.name
        for row, data, place in zip(rows.tolist(), strings.views(), draws.tolist(), strict=True):
            try:
                sounds.append(self._samples(data, place if context.is_shuffled else None))
            except BadPayloadError as error:
                context.damage.setdefault(row, (CorruptRecordError, f"{key!r} {error}"))
                sounds.append(np.zeros((1, 0), np.float32))
            except LimitError as error:
                raise row_error(row, error, f"{key!r}: ") from None
        return sounds
