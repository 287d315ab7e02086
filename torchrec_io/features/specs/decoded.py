"""Any other encoding, through a function of the user's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...images.recipe import ImagePlan
from ...payloads.stored import Key, Values
from ..columns import Encoded
from ..decoders import Decoder, StringsDecoder
from ..encoding import BYTES, BadValueError
from .base import StoredSpec


@dataclass(frozen=True, repr=False)
class Decoded(StoredSpec):
    """What a function of yours makes of one bytes value, such as a DICOM, NIfTI, `.npy` or MP4 file.

    The function runs where transforms do, and is seeded like one. Its results are batched like a transform's.

    Args:
        function: Takes `bytes`.
        errors: The exception, or a tuple of them, that means a damaged value. Such a record raises
            `CorruptRecordError`, or is skipped under `on_error="skip"`. Any other exception ends the run.
        key: The stored name, if it differs from the sample's.
        default: The value where the feature is absent or has no kind.
        sequence: Whether it is a SequenceExample's feature list.

    Example:
        >>> import io
        >>> features = {"scan": rio.Decoded(lambda data: np.load(io.BytesIO(data)), errors=(ValueError, EOFError))}
    """

    function: Callable[[bytes], Any]
    _: KW_ONLY
    errors: type[Exception] | tuple[type[Exception], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        errors = tuple(self.errors) if isinstance(self.errors, list | tuple) else (self.errors,)
        if not callable(self.function):
            raise TypeError(f"Decoded takes a function of bytes; got {self.function!r}.")
        if not all(isinstance(error, type) and issubclass(error, Exception) for error in errors):
            raise TypeError(f"errors must be an exception class, or a tuple of them; got {self.errors!r}.")
        self._set("errors", errors)

    def decoder(self, name: str, others: Mapping[str, Any], plan: ImagePlan | None = None) -> Decoder:
        return _Deferring(self, name)

    def stored_values(self, value: Any, record: dict[Key, Any]) -> Values:
        if not isinstance(value, BYTES):
            raise BadValueError(f"is a {type(value).__name__}, and Decoded cannot encode it. Give the file's bytes")
        return [bytes(value)]


class _Deferring(StringsDecoder):
    form, is_the_users = None, True

    def __init__(self, spec: Decoded, name: str) -> None:
        super().__init__(spec, name)
        self._spec: Any = spec

    def _decode_one(self, data: memoryview) -> Encoded:
        return Encoded(bytes(data), self._spec.function, self._spec.errors)
