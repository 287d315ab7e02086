"""Sound files, through libsndfile and soxr. Both release the GIL."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._util.arrays import Array, Buffer
from .._util.limits import INFLATED_BYTES
from .messages import BadPayloadError

_MARGIN = 256  # samples at the lower rate: more than the resampler's filter reaches
_SEEK_EXACTLY = ("PCM", "FLOAT", "DOUBLE")  # FLAC counts as PCM


def libraries() -> tuple[Any, Any]:
    try:
        import soundfile
        import soxr
    except ImportError as error:
        raise ImportError(f"Audio needs the extra 'audio': pip install 'torchrec-io[audio]' ({error})") from None
    return soundfile, soxr


@contextlib.contextmanager
def opened(data: Buffer) -> Iterator[Any]:
    """Raises BadPayloadError, also for what goes wrong while it is read."""
    soundfile, _ = libraries()
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            INFLATED_BYTES.check(4 * file.frames * file.channels, "a sound")
            yield file
    except soundfile.LibsndfileError as error:
        raise BadPayloadError(f"is no intact WAV, FLAC, Ogg or MP3 file ({error.error_string.rstrip('.')})") from None


def length_at(file: Any, rate: int) -> int:
    return (2 * file.frames * rate + file.samplerate) // (2 * file.samplerate)


def _frames(file: Any, start: int, stop: int, dtype: str) -> Array:
    is_exact = file.subtype.startswith(_SEEK_EXACTLY)
    skipped = file.seek(start) if start and is_exact else 0
    frames = file.read(stop - skipped, dtype, always_2d=True)
    if is_exact and len(frames) < stop - skipped:  # a lossy file only estimates its length
        raise BadPayloadError("is a sound file that ends early")
    return frames[start - skipped :]


def samples_of(file: Any, rate: int, mono: bool, wanted: range) -> Array:
    """float32 [channels, time]: that stretch of what resampling the whole file would give."""
    INFLATED_BYTES.check(4 * len(wanted) * file.channels, "a resampled sound")
    # It starts on a sample that the two rates share, a margin before the stretch.
    common, margin = math.gcd(rate, file.samplerate), 0
    stored_period, period = file.samplerate // common, rate // common
    if rate != file.samplerate:
        margin = _MARGIN * -(-rate // file.samplerate)
    first = max(wanted.start - margin, 0) // period
    stop = min(-(-(wanted.stop + margin) // period) * stored_period, file.frames)
    frames = _frames(file, first * stored_period, stop, "float32")
    if mono and file.channels > 1:
        frames = sum(frames.T)[:, None] / np.float32(file.channels)  # type: ignore[index]
    if rate != file.samplerate:
        frames = libraries()[1].resample(frames, file.samplerate, rate)
    return np.ascontiguousarray(frames[wanted.start - first * period :][: len(wanted)].T)


def integer_samples(data: Buffer) -> Array:
    """int64 [time, channels], as pydub gives them: at the file's depth, with 24 bits widened to 32."""
    with opened(data) as file:
        bits = file.subtype.removeprefix("PCM_").lstrip("SU")
        if not bits.isdigit():
            raise BadPayloadError(f"has {file.subtype} samples, which are no integers")
        samples = _frames(file, 0, file.frames, "int32").astype(np.int64)
    return samples | (samples < 0) * 255 if bits == "24" else samples >> 32 - int(bits)


def as_wav(samples: Array, rate: int) -> bytes:
    """Of float32 [channels, time]."""
    libraries()[0].write(out := io.BytesIO(), samples.T, rate, "FLOAT", format="WAV")
    return out.getvalue()
