"""Runs in each library's own environment, so it must work on Python 3.6. It prints what the library read, as JSON."""

import json
import sys


def tensorflow(folder, *splits):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    def payloads(name, compression=""):
        return list(tf.data.TFRecordDataset(f"{folder}/{name}", compression).as_numpy_iterator())

    class Numbers(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"id": tf.int64}))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(range(50)), "test": self._generate_examples(range(50, 57))}

        def _generate_examples(self, numbers):
            return ((number, {"id": number}) for number in numbers)

    builder, fixed = Numbers(data_dir=f"{folder}/tfds"), tf.io.FixedLenFeature
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=3, try_download_gcs=False))
    strings = {name: fixed([], tf.string) for name in ("s", "image", "tensor")}
    specs = {"i": fixed([2], tf.int64), "f": fixed([2], tf.float32), **strings}
    context, lists = tf.io.parse_single_sequence_example(
        payloads("sample")[0], specs, {"steps": tf.io.FixedLenSequenceFeature([2], tf.int64)}
    )
    text = context.pop("s").numpy().decode()
    context.update(
        lists, image=tf.io.decode_image(context["image"]), tensor=tf.io.parse_tensor(context["tensor"], tf.float64)
    )
    table = tf.io.parse_example(payloads("table"), {"n": fixed([], tf.int64), "x": fixed([3], tf.float32)})
    return {
        "payloads": [[data.hex() for data in payloads("payloads" + kind, kind)] for kind in ("", "GZIP", "ZLIB")],
        "sample": dict({name: value.numpy().tolist() for name, value in context.items()}, s=text),
        "table": {name: value.numpy().tolist() for name, value in table.items()},
        "splits": [sorted(int(sample["id"]) for sample in builder.as_dataset(split)) for split in splits],
    }


def mxnet(folder):
    import numpy as np
    from mxnet import recordio

    def records(name):
        return iter(recordio.MXRecordIO(f"{folder}/{name}.rec", "r").read, None)

    indexed = recordio.MXIndexedRecordIO(f"{folder}/payloads.idx", f"{folder}/payloads.rec", "r")
    return {
        "in order": [data.hex() for data in records("payloads")],
        "by key": [indexed.read_idx(key).hex() for key in indexed.keys],
        "images": [
            [np.ravel(header.label).tolist(), bgr[..., ::-1].tolist()]
            for header, bgr in map(recordio.unpack_img, records("images"))
        ],
    }


def pyrecordio(path):
    import recordio

    return [data.hex() for data in iter(recordio.Scanner(path).record, None)]


if __name__ == "__main__":
    print(json.dumps({"tensorflow": tensorflow, "mxnet": mxnet, "pyrecordio": pyrecordio}[sys.argv[1]](*sys.argv[2:])))
