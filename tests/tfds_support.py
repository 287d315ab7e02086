"""Makes TFDS folders, as TFDS lays them out, and compares our reading of a folder with that of TFDS."""

import gzip
import json

import torch
from support import write

import torchrec_io as rio


def node(kind, content):
    return {"type": f"tensorflow_datasets.core.features.old.{kind}", "content": content}


def tensor(dtype, shape, **more):
    return node("Tensor", {"dtype": dtype, "shape": shape, **more})


def make_folder(folder, features, splits, **info):
    """`splits` has each split's records, shard by shard."""
    for split, shards in splits.items():
        for number, records in enumerate(shards):
            write(
                folder / f"toy-{split}.tfrecord-{number:05}-of-{len(shards):05}", records, index_dir=folder / ".other"
            )
    listed = [
        {"name": split, "shardLengths": [str(len(records)) for records in shards]} for split, shards in splits.items()
    ]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed, **info}))
    (folder / "features.json").write_text(json.dumps(node("FeaturesDict", features)))
    return folder


def _as_array(tensor):
    """In the form of oracles/tfds_folders.py, where channels come last."""
    if type(tensor).__name__ in ("Image", "Video", "Mask"):
        tensor = tensor.movedim(-3, -1)
    values = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": list(tensor.shape), "values": values.flatten().tolist()}


def _differences(ours, theirs, place):
    if isinstance(ours, list) and isinstance(theirs, dict) and place.endswith(("/clips", "/free")):
        ours = torch.stack(ours)  # their sizes are free, so we keep them a list; tf.data reads only equal ones
    if isinstance(ours, torch.Tensor) and isinstance(theirs, list) and ours.ndim:  # the data source gives rows
        ours = list(ours)
    if isinstance(ours, torch.Tensor) and isinstance(theirs, dict):
        ours = _as_array(ours)
        if place.endswith("jpeg"):  # TensorFlow decodes with libjpeg's fast transform, and we with the accurate one
            slack = 2 if ours["dtype"] == "uint8" else 2 * 256
            pairs = zip(ours["values"], theirs["values"], strict=True)
            ours["values"] = [other if abs(own - other) <= slack else own for own, other in pairs]
        if ours != theirs | {"dtype": theirs.get("dtype") or ours["dtype"]}:
            yield f"{place}: {ours!r:.300}, and TFDS has {theirs!r:.300}"
    elif isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for name in ours:
            yield from _differences(ours[name], theirs[name], f"{place}/{name}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _differences(*pair, f"{place}[{at}]")
    elif (ours.decode(errors="surrogateescape") if isinstance(ours, bytes) else ours) != theirs:
        yield f"{place}: {ours!r:.300}, and TFDS has {theirs!r:.300}"


def differences_from_tfds(folder):
    """For a folder that oracles/tfds_folders.py wrote: in dtype, shape or any value, by stream and by index."""
    expected = json.loads(gzip.decompress((folder / "expected.json.gz").read_bytes()))
    for split, samples in expected.items():
        yield from _differences(list(rio.from_tfds(folder, split)), samples, split)
        dataset = rio.from_tfds(folder, split, iterable=False)
        yield from _differences([dataset[at] for at in range(len(dataset))], samples, f"indexed {split}")
