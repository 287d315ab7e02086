"""Each native operation draws its parameters as the transform that it stands for does."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from image_support import as_input, as_tensor, drawn_steps, fused_results, recipe_of, seeds_for, small_photo
from scipy.stats import chi2_contingency, ks_2samp
from timm.data import auto_augment as timm_policies, random_erasing as timm_erasing
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchrec_io.images.geometry import plan_crops
from torchrec_io.images.operations import Code, Interpolation
from torchrec_io.pytorch.transforms.randomness import seed_generators

pytestmark = pytest.mark.usefixtures("needs_c")

COUNT, SIZE, LEAST_P = 3000, (60, 83), 1e-4
IMAGE = torch.zeros((3, *SIZE), dtype=torch.uint8)
both_versions = pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])


@pytest.fixture(autouse=True)
def seeded():
    seed_generators(0)


def assert_distributed_alike(ours, theirs):
    """Rows of parameters: each alone, and each with the next, which shows if they were drawn from one number."""
    ours, theirs = (np.array(rows, float).round(4) for rows in (ours, theirs))
    for rows in (lambda rows: rows, lambda rows: rows * np.roll(rows, 1, axis=1)):
        assert ks_2samp(rows(ours), rows(theirs)).pvalue.min() > LEAST_P


def assert_counted_alike(ours, theirs):
    ours, theirs = Counter(ours), Counter(theirs)
    table = [[ours[outcome], theirs[outcome]] for outcome in ours | theirs]
    assert len(table) > 1
    assert chi2_contingency(table).pvalue > LEAST_P


def values_of(transform, code, size=SIZE, output="tensor"):
    traces = drawn_steps(transform, size, COUNT, output)
    return np.array([values for trace in traces for own, _, values in trace if own == code])


def v2_params(transform, *names):
    drawn = [transform.make_params([IMAGE]) for _ in range(COUNT)]
    return [np.hstack([params[name] for name in names]) for params in drawn]


@pytest.mark.parametrize("size", [(375, 500), (20, 400), (1, 1)])
def test_c_draws_the_crops_that_python_does(size):
    crop = v2.Compose([v2.RandomResizedCrop(9), v2.RandomHorizontalFlip()])
    crops = plan_crops(np.array([size] * COUNT), recipe_of(crop).operations.parts, seeds_for(COUNT))
    assert np.array_equal(values_of(crop, Code.CROP, size)[:, :4], np.hstack([crops.box_start, crops.box]))
    assert [len(trace) == 3 for trace in drawn_steps(crop, size, COUNT)] == crops.flipped[:, 1].tolist()


def test_timms_crop():
    crop = RandomResizedCropAndInterpolation(9, interpolation="random")
    theirs = [crop.get_params(IMAGE, crop.scale, crop.ratio) for _ in range(COUNT)]
    assert_distributed_alike(values_of(crop, Code.CROP)[:, :4], theirs)
    is_bicubic = [trace[1][1] == Interpolation.BICUBIC for trace in drawn_steps(crop, SIZE, COUNT)]
    assert np.mean(is_bicubic) == pytest.approx(0.5, abs=0.04)


@both_versions
def test_random_crop(library):
    ours, theirs = (module.RandomCrop((70, 75), (1, 2), pad_if_needed=True) for module in (library, v2))
    assert_distributed_alike(values_of(ours, Code.CROP)[:, :2], v2_params(theirs, "top", "left"))


@both_versions
def test_rotation_and_affine(library):
    ours, theirs = (module.RandomRotation((-10, 50)) for module in (library, v2))
    assert_distributed_alike(-values_of(ours, Code.WARP)[:, :1], v2_params(theirs, "angle"))
    ours, theirs = (module.RandomAffine((-5, 30), (0.1, 0.3), (0.5, 2), (1, 9, -20, 3)) for module in (library, v2))
    assert_distributed_alike(
        values_of(ours, Code.WARP)[:, :6], v2_params(theirs, "angle", "translate", "scale", "shear")
    )


@both_versions
def test_colour_jitter_and_blur(library):
    ours, theirs = (module.ColorJitter(0.4, (0.1, 3), 1.5, 0.1) for module in (library, v2))
    codes = [Code.BRIGHTNESS, Code.CONTRAST, Code.SATURATION, Code.HUE]
    amounts = np.stack([values_of(ours, code)[:, 0] for code in codes], axis=1)
    assert_distributed_alike(amounts, v2_params(theirs, *(f"{code.name.lower()}_factor" for code in codes)))
    orders = [tuple(codes.index(code) for code, _, _ in trace) for trace in drawn_steps(ours, SIZE, COUNT)]
    assert_counted_alike(orders, map(tuple, v2_params(theirs, "fn_idx")))
    sigmas = values_of(library.GaussianBlur(3, (0.3, 4)), Code.BLUR)[:, [0, 0]]
    assert_distributed_alike(sigmas, v2_params(v2.GaussianBlur(3, (0.3, 4)), "sigma"))


@pytest.mark.parametrize(
    "erasing",
    [
        v1.RandomErasing(0.7, (0.1, 0.8), (0.2, 2)),
        v2.RandomErasing(0.3),
        timm_erasing.RandomErasing(0.6, device="cpu"),
        timm_erasing.RandomErasing(1, max_count=3, min_aspect=0.1, max_aspect=1, device="cpu"),
    ],
)
def test_erasing(erasing):
    def measures(image):
        is_erased = (image[0] == 0).float()
        rows, columns = is_erased.sum(1), is_erased.sum(0)
        return [is_erased.sum(), rows.max(), columns.max(), rows.argmax(), columns.argmax()]

    white = small_photo(0, SIZE).point(lambda _: 255)
    ours = list(map(measures, fused_results(erasing, white, "tensor", COUNT)))
    assert_distributed_alike(ours, [measures(erasing(as_tensor(white))) for _ in range(COUNT)])


@both_versions
@pytest.mark.parametrize(
    "make",
    [
        lambda library: library.RandomGrayscale(0.2),
        lambda library: library.RandomSolarize(100, 0.7),
        lambda library: library.RandomApply([library.RandomVerticalFlip(0.3), library.RandomInvert(0.6)], 0.8),
        lambda library: library.RandomChoice(
            [library.RandomInvert(1), library.RandomPosterize(2), library.Pad(1)], [5, 2, 1]
        ),
        lambda library: library.RandAugment(1),
        lambda library: library.RandAugment(3, 20),
        lambda library: library.TrivialAugmentWide(),
        *(lambda library, policy=policy: library.AutoAugment(policy) for policy in v1.AutoAugmentPolicy),
    ],
)
def test_choices_between_pixel_operations(library, make):
    def measures(image):
        image = as_tensor(image).numpy().astype(int)
        return [
            image.sum(),
            (image == 0).sum(),
            image[:, :9].sum(),
            image[..., :9].sum(),
            image[0].sum() - image[2].sum(),
        ]

    transform, photo = make(library), small_photo(0, (24, 31))
    ours = list(map(measures, fused_results(transform, photo, "pil", COUNT)))
    assert_distributed_alike(ours, [measures(transform(as_input(photo, "pil"))) for _ in range(COUNT)])


def as_timm_would_call(code, values):
    """The name of timm's function, and its argument."""
    if code != Code.WARP:
        return {Code.SATURATION: "color", Code.AUTOCONTRAST: "auto_contrast"}.get(code, code.name.lower()), values[0]
    degrees, shift_x, shift_y, _, shear_x, shear_y = values[:6]
    arguments = {
        "rotate": -degrees,
        "translate_x_rel": -shift_x / SIZE[1],
        "translate_y_rel": -shift_y / SIZE[0],
        "shear_x": math.tan(math.radians(shear_x)),
        "shear_y": math.tan(math.radians(shear_y)),
    }
    return max(arguments.items(), key=lambda pair: abs(pair[1]))


@pytest.mark.parametrize(
    "config", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101-p0.8-mmax6", "rand-m5-n3-mstd1-tweights", "original-mstd0.5"]
)
def test_timms_policies(config):
    make = timm_policies.rand_augment_transform if config.startswith("rand") else timm_policies.auto_augment_transform
    policy = make(config, {"translate_const": 30})
    ours = [
        [as_timm_would_call(code, values) for code, _, values in trace]
        for trace in drawn_steps(policy, SIZE, COUNT, "pil")
    ]

    def noting(name):
        return lambda calls, argument=0, **_: [*calls, (name, argument)]

    for operation in getattr(policy, "ops", None) or [part for parts in policy.policy for part in parts]:
        operation.aug_fn = noting(operation.aug_fn.__name__)
    theirs = [policy([]) for _ in range(COUNT)]
    assert_counted_alike(*([(len(calls), len(dict(calls))) for calls in side] for side in (ours, theirs)))
    ours, theirs = ([call for calls in side for call in calls] for side in (ours, theirs))
    assert_counted_alike([name for name, _ in ours], [name for name, _ in theirs])
    for name in dict(theirs):
        assert_distributed_alike(*([[value] for own, value in side if own == name] for side in (ours, theirs)))
