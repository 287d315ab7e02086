"""Makes TFDS folders, as TFDS lays them out."""

import json

from support import write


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
