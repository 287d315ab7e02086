"""TFRecord and RecordIO shards for PyTorch training, without TensorFlow.

The names in `__all__`, `torchrec_io.lightning` and the `torchrec-io` command are public. Everything else is private.
"""

import sys

import lazy_loader

__version__ = "0.1.0"

if sys.platform == "win32":
    raise ImportError("torchrec_io runs on Linux and macOS. On Windows, install it in WSL 2.")

# Imported on first use, so that the command line and the writer never wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
