import numpy as np
import pytest
import torch
from support import encode_image, write
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

import torchrec_io as rio

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GRAY = torch.full((3, 80, 80), 100, dtype=torch.uint8)
PNG = encode_image(GRAY.permute(1, 2, 0).numpy(), "PNG")
FEATURES = {"image": rio.Image(), "mask": rio.Mask(), "boxes": rio.Boxes(), "labels": rio.Int64((None,))}


def picture(data, **options):
    """The first cell, without its caption."""
    return np.asarray(rio.show(data, size=80, **options))[4:84, 4:84]


def outlined(pixels):
    rows, columns = np.nonzero((pixels == (0, 255, 0)).all(axis=2))
    return [columns.min(), rows.min(), columns.max(), rows.max()]


@pytest.fixture
def annotated(tmp_path):
    mask = np.zeros((80, 80), np.uint8)
    mask[60:, :20], mask[60:, 20:40] = 1, 2
    sample = {"image": PNG, "mask": mask, "boxes": [[10, 20, 70, 50]], "labels": [1]}
    return write(tmp_path / "a", [sample] * 4, features=FEATURES)


def test_every_way_to_give_samples_draws_the_same(annotated):
    stream = rio.IterableRecordDataset(annotated, FEATURES, shuffle=True)
    tuples = rio.IterableRecordDataset(annotated, FEATURES, as_tuple=list(FEATURES))
    expected, sample = picture(stream), next(iter(tuples))
    assert np.allclose(outlined(expected), [10, 20, 70, 50], atol=1.5)
    assert len({tuple(expected[70, x]) for x in (10, 30, 60)}) == 3
    assert tuple(expected[70, 60]) == (100, 100, 100)
    as_detectors_take_them = (sample[0], dict(zip(list(FEATURES)[1:], sample[1:], strict=True)))
    for data in (
        annotated,
        tuples,
        sample,
        rio.RecordLoader(stream, 2),
        rio.RecordLoader(tuples, 2),
        DataLoader(stream, 2),
        [as_detectors_take_them],
        tuple(zip(as_detectors_take_them, as_detectors_take_them, strict=True)),
    ):
        assert np.array_equal(picture(data), expected)
    assert not np.array_equal(picture(stream, class_names=["cat", "dog"]), expected)
    assert len(list(stream)) == 4  # with no warning that the epoch starts again


@pytest.mark.parametrize("format", ["XYWH", "CXCYWH", "XYWHR", "CXCYWHR", "XYXYXYXY"])
def test_boxes_in_any_format(format):
    numbers, first = (
        ([20.0, 30, 30, 20, 90], "XYWHR") if len(format) > 6 or "R" in format else ([20.0, 0, 40, 30], "XYXY")
    )
    boxes = tv_tensors.BoundingBoxes([numbers], format=first, canvas_size=(80, 80))
    sample = {"image": GRAY, "x": convert_bounding_box_format(boxes, new_format=format)}
    assert np.allclose(outlined(picture([sample])), [20, 0, 40, 30], atol=1.5)


def test_the_detection_labels_of_im2rec():
    label = torch.tensor([4, 5, 80, 80, 1, 0.25, 0.5, 0.75, 1, -1, -1, -1, -1, -1])
    assert np.allclose(outlined(picture([{"image": GRAY, "label": label}])), [20, 40, 60, 79], atol=1.5)


def test_a_loader_keeps_its_position(annotated):
    loader = rio.RecordLoader(rio.IterableRecordDataset(annotated, FEATURES, shuffle=True), 2)
    before = loader.state_dict()
    rio.show(loader)
    assert loader.state_dict() == before
    assert len(list(loader)) == 2
