"""Every threaded path, with an exactly-once and resume check, for the sanitizers to watch."""

import os
import sys
from itertools import islice, product
from pathlib import Path

import numpy as np
from image_support import every_operation
from support import KINDS, encode_image, ids, write
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io import _native

assert Path(_native.records.__file__).is_relative_to(Path.cwd()), "this is not the sanitized build"
noise = np.random.default_rng(0).integers(0, 256, (120, 150, 3), np.uint8)
images = [encode_image(noise, quality=95, subsampling=mode) for mode in (0, 2)]
for kind, options in KINDS.items():
    folder = Path(sys.argv[1], kind)
    with rio.RecordWriter(folder / "table-%d", records_per_shard=4000, **options) as writer:
        writer.write_columns({"id": np.arange(30_000), "ids": np.arange(600_000).reshape(-1, 20) ** 2})
    write(folder / "photos", [{"id": number, "x": images[number % 2]} for number in range(200)], **options)
    cases = [("table-*", {"ids": rio.Int64(shape)}, None, 30_000) for shape in ((20,), (None,))]
    cases.append(("photos", {"x": rio.Image()}, {"x": v2.RandomResizedCrop(40)}, 200))
    for mapped in ("0", "1e9") if kind == "plain" else ("1e9",):
        os.environ["TORCHREC_IO_MAX_MAPPED_BYTES"] = mapped
        for pattern, features, transform, count in cases:
            stream = rio.IterableRecordDataset(
                folder / pattern,
                features | {"id": rio.Int64()},
                transform=transform,
                shuffle=True,
                shuffle_window=4 << 20,
            )
            first, second = (rio.RecordLoader(stream, count // 20, num_threads=4) for _ in range(2))
            seen = ids(islice(first, 7))
            second.load_state_dict(first.state_dict())
            assert sorted(seen + ids(second)) == list(range(count))
    print(kind, "is clean", flush=True)

os.environ["TORCHREC_IO_MAX_MAPPED_BYTES"] = "0"
sizes = [(1, 1), (1, 2), (2, 1), (1, 150), (120, 1), (3, 3), (7, 9), (8, 16), (17, 15), (31, 33), (64, 65), (120, 150)]
stored = [encode_image(noise[:height, :width], format) for height, width in sizes for format in ("JPEG", "PNG")]
path = write(Path(sys.argv[1], "sizes"), [{"id": number, "x": data} for number, data in enumerate(stored * 10)])
for mode, output in product(("RGB", "L"), ("tensor", "pil")):
    views = rio.Views([every_operation(output)] * 4)
    stream = rio.IterableRecordDataset(
        path, {"x": rio.Image(mode, output=output), "id": rio.Int64()}, transform={"x": views}
    )
    assert "in Python" not in repr(stream)
    assert ids(rio.RecordLoader(stream, 12, num_threads=4)) == list(range(len(stored) * 10))
    print("every operation on", mode, output, "is clean", flush=True)

lists = [{"id": np.arange(number * 90, number * 90 + number % 90) + 1, "word": b"w" * number} for number in range(400)]
documents = write(Path(sys.argv[1], "lists"), lists)
features = {"id": rio.Int64((None,)), "word": rio.Lookup(["", "w", "w" * 99], 5)}
stream, expected = (
    rio.IterableRecordDataset(documents, features, shuffle=True),
    [n for own in lists for n in own["id"].tolist()],
)
derived = [rio.pack(stream, "id", width, split=split) for width in (1, 64, 333) for split in (True, False)]
for samples in (*derived, rio.steps(stream, {"id": rio.Step("id"), "word": rio.Step("word")})):
    assert sorted(filter(None, ids(rio.RecordLoader(samples, 50, num_threads=4)))) == expected
print("steps, rows and words are clean", flush=True)

# With little room to prefetch, the threads share one batch.
stream = rio.IterableRecordDataset(
    path,
    {"x": rio.Image(), "id": rio.Int64()},
    transform={"x": v2.RandomResizedCrop(99)},
    shuffle=True,
    shuffle_window=1 << 20,
)
assert sorted(ids(rio.RecordLoader(stream, 60, num_threads=4))) == list(range(len(stored) * 10))
