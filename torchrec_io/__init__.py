"""TFRecord and RecordIO shards for PyTorch training, without TensorFlow.

The names in `__all__`, `torchrec_io.lightning` and the `torchrec-io` command are public. Everything else is private.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .datasets.collation import Padded, Ragged
    from .datasets.map_style import RecordDataset
    from .datasets.mixture import mix
    from .datasets.stream import IterableRecordDataset
    from .datasets.tfds import from_tfds
    from .errors import CorruptRecordError, FeatureError, ImageError, LimitError, RecordError
    from .features.preview import show
    from .features.specs import Bytes, Float, Image, Int64, Raw, RecordNumber, TensorProto, Text, Valid
    from .loader import RecordLoader
    from .writing.converting import convert_records, convert_samples
    from .writing.image_files import convert_image_folders, convert_labeled_images
    from .writing.tables import convert_table
    from .writing.writer import RecordWriter

# Imported on first use, so that the command line and the writer never wait for torch.
_MODULES = {
    "datasets.collation": ("Padded", "Ragged"),
    "datasets.map_style": ("RecordDataset",),
    "datasets.mixture": ("mix",),
    "datasets.stream": ("IterableRecordDataset",),
    "datasets.tfds": ("from_tfds",),
    "errors": ("CorruptRecordError", "FeatureError", "ImageError", "LimitError", "RecordError"),
    "features.preview": ("show",),
    "features.specs": ("Bytes", "Float", "Image", "Int64", "Raw", "RecordNumber", "TensorProto", "Text", "Valid"),
    "loader": ("RecordLoader",),
    "writing.converting": ("convert_records", "convert_samples"),
    "writing.image_files": ("convert_image_folders", "convert_labeled_images"),
    "writing.tables": ("convert_table",),
    "writing.writer": ("RecordWriter",),
}

__all__ = [
    "Bytes",
    "CorruptRecordError",
    "FeatureError",
    "Float",
    "Image",
    "ImageError",
    "Int64",
    "IterableRecordDataset",
    "LimitError",
    "Padded",
    "Ragged",
    "Raw",
    "RecordDataset",
    "RecordError",
    "RecordLoader",
    "RecordNumber",
    "RecordWriter",
    "TensorProto",
    "Text",
    "Valid",
    "convert_image_folders",
    "convert_labeled_images",
    "convert_records",
    "convert_samples",
    "convert_table",
    "from_tfds",
    "mix",
    "show",
]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
