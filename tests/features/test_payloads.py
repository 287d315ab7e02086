"""Raw arrays in each stored form, payloads that are no Examples, and the fixes that errors advise."""

import dataclasses
import re
import struct

import numpy as np
import pytest
import torch
from support import encode_image, example, field, int_feature, write

import torchrec_io as rio
from torchrec_io.formats.sniffing import have_mxnet_headers
from torchrec_io.payloads.tensor_proto import encode_tensor

pytestmark = pytest.mark.usefixtures("both_paths")
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def batches_of(path, features, size=2):
    return list(rio.RecordLoader(rio.IterableRecordDataset(path, features), size))


def test_a_shape_from_one_stored_list(tmp_path):
    arrays = [CUBE, CUBE + 1, CUBE[:1], CUBE[0]]
    path = write(tmp_path / "a", [{"x": array.tobytes(), "shape": list(array.shape)} for array in arrays])
    alike, unlike = batches_of(path, {"x": rio.Raw("float32", "shape")})
    assert alike["x"].tolist() == [array.tolist() for array in arrays[:2]]
    assert [tensor.tolist() for tensor in unlike["x"]] == [array.tolist() for array in arrays[2:]]
    assert rio.RecordDataset(path, {"x": rio.Raw("uint8", ("shape", 4))})[0]["x"].shape == (2, 3, 4, 4)


def test_one_named_length_still_pads(tmp_path):
    path = write(tmp_path / "a", [{"x": b"ab", "n": 2}] * 2)
    assert batches_of(path, {"x": rio.Raw("uint8", "n")})[0]["x"].lengths.tolist() == [2, 2]


def test_boxes_lie_on_an_image_with_a_listed_shape(tmp_path):
    path = write(tmp_path / "a", [{"image": bytes(60), "shape": [4, 5, 3], "boxes": [0.0, 0.0, 1.0, 1.0]}])
    features = {"image": rio.Raw("uint8", "shape"), "boxes": rio.Boxes(normalized=True)}
    assert rio.RecordDataset(path, features)[0]["boxes"].tolist() == [[0, 0, 5, 4]]


def test_an_array_in_a_string_for_each_byte_or_row(tmp_path):
    single_bytes, rows = [bytes([value]) for value in CUBE.tobytes()], [row.tobytes() for row in CUBE]
    forms = [single_bytes, rows, [CUBE.tobytes()]]
    path = write(tmp_path / "a", [*({"x": form, "steps": forms} for form in forms), {"steps": forms[:1]}])
    features = {"x": rio.Raw("float32", CUBE.shape, default=7), "steps": rio.Raw("float32", CUBE.shape, sequence=True)}
    [batch] = batches_of(path, features, 4)
    assert batch["x"].tolist() == [CUBE.tolist()] * 3 + [np.full_like(CUBE, 7).tolist()]
    assert batch["steps"].values[2].tolist() == [CUBE.tolist()] * 3
    assert batch["steps"].lengths.tolist() == [3, 3, 3, 1]


def test_bare_tensors(tmp_path):
    words = np.array([b"a", b"bc"], object)
    path = write(tmp_path / "a", [*map(encode_tensor, (CUBE, CUBE + 1, words, words))])
    numbers, strings = batches_of(path, rio.TensorProto())
    assert torch.equal(numbers, torch.from_numpy(np.stack([CUBE, CUBE + 1])))
    assert strings == [[b"a", b"bc"]] * 2
    assert rio.RecordDataset(path, rio.TensorProto(), transform=torch.sum)[0] == CUBE.sum()
    for features in (None, {"x": rio.Float()}):
        with pytest.raises(rio.FeatureError, match=r"record 0.*features=TensorProto\(\)"):
            rio.RecordDataset(path, features)[0]
    with pytest.raises(rio.FeatureError, match=r"(?s)b, record 0.*features=bytes"):
        rio.RecordDataset(write(tmp_path / "b", [{"x": 1}]), rio.TensorProto())[0]
    with pytest.raises(ValueError, match="no options"):
        rio.RecordDataset(path, rio.TensorProto(key="x"))


@pytest.mark.parametrize("features", [None, {"id": rio.Int64()}, {"id": rio.Int64(default=0)}])
def test_a_list_of_examples_is_no_example(tmp_path, features):
    item = example(id=int_feature(1))
    path = write(tmp_path / "a", [field(1, item) * 2 + field(2, item)] * 2)
    with pytest.raises(rio.FeatureError, match=r"record 0.*list of Examples.*features=bytes"):
        batches_of(path, features)


def test_an_array_behind_mxnets_header(tmp_path):
    records = [struct.pack("<IfQQ", 0, number, number, 0) + (CUBE + number).tobytes() for number in range(2)]
    path = write(tmp_path / "a.rec", records, format="mxnet")
    [batch] = batches_of(path, {"image": rio.Raw("float32", CUBE.shape), "label": rio.Int64()})
    assert (batch["image"].tolist(), batch["label"].tolist()) == ([CUBE.tolist(), (CUBE + 1).tolist()], [0, 1])


def test_listed_shapes_and_lists_of_tensors_are_written(tmp_path):
    features = {"x": rio.Raw("float32", ("shape", 4)), "tensors": rio.TensorProto((None,))}
    path = write(tmp_path / "a", [{"x": CUBE, "tensors": [CUBE, CUBE[0]]}], features=features)
    sample = rio.RecordDataset(path, features | {"shape": rio.Int64((2,))})[0]
    assert (sample["x"].tolist(), sample["shape"].tolist()) == (CUBE.tolist(), [2, 3])
    assert [tensor.tolist() for tensor in sample["tensors"]] == [CUBE.tolist(), CUBE[0].tolist()]


def test_only_plausible_headers_pass_for_mxnets():
    headers = [struct.pack("<IfQQ", 0, 0, 0, 0), struct.pack("<IfQQ2f", 2, 0, 1, 0, 3, 4)]
    assert have_mxnet_headers([header + CUBE.tobytes() for header in headers])
    others = [CUBE, np.arange(24), np.arange(24, dtype=np.int32), np.append(np.zeros(40), 1)]
    for payload in (*(array.tobytes() for array in others), example(id=int_feature(*range(30)))):
        assert not have_mxnet_headers([payload])


TENSOR, PNG = encode_tensor(CUBE), encode_image(np.full((2, 2), 700, np.uint16), "PNG")
MISFITS = [
    (rio.Raw("float32", (4,)), [bytes(16)] * 3),
    (rio.Raw("float32"), [bytes(16)] * 3),
    (rio.Raw("float32", (4,), sequence=True), [[bytes(16)] * 3]),
    (rio.Raw("float32", (4,)), [bytes(16), bytes(4)]),
    (rio.Raw("float32", (4,)), bytes(12)),
    (rio.Raw("float32", (4,)), bytes(7)),
    (rio.Raw("float32", (4,)), None),
    (rio.Raw("uint8", ("n", "n")), bytes(8)),
    (rio.Raw("uint8", ("pair", "n")), bytes(8)),
    (rio.Raw("uint8", ("absent", "n")), bytes(8)),
    (rio.Raw("uint8"), [1, 2]),
    (rio.TensorProto(), [TENSOR] * 2),
    (rio.TensorProto(sequence=True), [[TENSOR] * 2]),
    (rio.TensorProto((3,)), TENSOR),
    (rio.TensorProto(), None),
    (rio.Image("RGB"), [PNG] * 2),
    (rio.Image(), PNG),
    (rio.Image(), encode_image(CUBE[0], "TIFF")),
    (rio.Float(), [PNG] * 2),
    (rio.Float(), [TENSOR] * 2),
    (rio.Float(sequence=True), [np.arange(2), np.arange(3)]),
    (rio.Int64(dtype="int8"), 300),
]


@pytest.mark.parametrize(("spec", "value"), MISFITS, ids=lambda part: repr(part)[:40])
def test_each_advised_fix_works(tmp_path, spec, value):
    path = write(tmp_path / "a", [{"x": value, "n": 2, "pair": [2, 2]}])
    with pytest.raises(rio.FeatureError) as caught:
        rio.RecordDataset(path, {"x": spec})[0]
    advice = str(caught.value)
    setting = r"(?:shape|dtype|mode)=(?:\(.*?\)|'\w+'|None)"
    if whole := re.search(r"Read it with (\w+\(.*\))", advice):
        fixes = [eval(f"rio.{whole[1]}")]
    else:
        settings = re.findall(rf"{setting}(?:, {setting})?", advice)
        fixes = [dataclasses.replace(spec, **eval(f"dict({text})")) for text in settings]
    assert fixes, advice
    for fixed in fixes:
        assert list(rio.RecordDataset(path, {"x": fixed})[0]) == ["x"]


def test_no_error_advises_an_option_that_its_spec_lacks(tmp_path):
    path = write(tmp_path / "a", [{"a": 1, "b": [1, 2]}])
    with pytest.raises(rio.FeatureError, match="a spec of its own"):
        rio.RecordDataset(path, {"x": rio.Int64(key=["a", "b"])})[0]
    with pytest.raises(rio.FeatureError, match=r"stored name, or select\(\)"):
        rio.RecordDataset(path, {"mask": rio.Mask()})[0]


@pytest.mark.usefixtures("both_paths")
def test_defaults_do_not_hide_a_list_of_examples(tmp_path):
    [example] = rio.RecordDataset(write(tmp_path / "one", [{"id": 7}]), bytes)
    path = write(tmp_path / "list", [b"\x0a" + bytes([len(example)]) + example])
    with pytest.raises(rio.FeatureError, match="list of Examples"):
        rio.RecordDataset(path, {"id": rio.Int64(default=0)})[0]
