"""Each native operation gives the pixels of the transform that it stands for."""

import numpy as np
import pytest
import torch
from image_support import (
    as_input,
    as_tensor,
    drawn_steps,
    every_operation,
    fused_results,
    psnr,
    recipe_of,
    rendering_of,
    small_photo,
)
from scipy.stats import kstest
from timm.data import auto_augment as timm_policies, transforms as timm_transforms
from timm.data.random_erasing import RandomErasing as TimmErasing
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from torchrec_io.images.operations import Code
from torchrec_io.pytorch.transforms.randomness import seed_generators

pytestmark = pytest.mark.usefixtures("needs_c")

NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
SIZE = (150, 201)
PHOTOS = [small_photo(0, SIZE), small_photo(1, SIZE), small_photo(2, SIZE, "L")]
both_versions = pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
both_outputs = pytest.mark.parametrize("output", ["tensor", "pil"])


def assert_same_outcomes(transform, output, draws=1, photos=PHOTOS):
    """For a transform with few outcomes: each of ours is one of the original's, and the other way round."""
    seed_generators(0)
    for photo in photos:
        ours = fused_results(transform, photo, output, draws)
        theirs = [as_tensor(transform(as_input(photo, output))) for _ in range(draws)]
        assert {image.shape for image in ours} == {image.shape for image in theirs}
        ours, theirs = ({image.numpy().tobytes(): image for image in images}.values() for images in (ours, theirs))
        likeness = np.array([[psnr(our, their) for their in theirs] for our in ours])
        assert min(likeness.max(axis=0).min(), likeness.max(axis=1).min()) >= 40


def step(name, *arguments, **options):
    return pytest.param(lambda library: getattr(library, name)(*arguments, **options), id=f"{name}{arguments}{options}")


@both_versions
@both_outputs
@pytest.mark.parametrize(
    "make",
    [
        step("Resize", 100),
        step("Resize", (300, 77), BICUBIC),
        step("CenterCrop", (171, 90)),
        step("Pad", 3, 100),
        *(step("Pad", (1, 20, 3, 0), padding_mode=mode) for mode in ("edge", "reflect", "symmetric")),
        step("Pad", (7, 2)),
        *(step("RandomRotation", (17.3, 17.3), mode, fill=90) for mode in (NEAREST, BILINEAR)),
        step("RandomRotation", (-180, -180)),
        step("RandomRotation", (-101.7, -101.7), BILINEAR, center=(30, 110)),
        *(step("RandomAffine", (9.1, 9.1), None, (1.13, 1.13), (7, 7, -12, -12), mode) for mode in (NEAREST, BILINEAR)),
        step("RandomAffine", 0, None, (0.7, 0.7), (20, 20), BILINEAR, fill=200, center=(50, 20)),
        *(
            step("ColorJitter", **{name: (amount, amount)})
            for name in ("brightness", "contrast", "saturation")
            for amount in (0, 0.63, 1.8)
        ),
        *(step("ColorJitter", hue=(turn, turn)) for turn in (-0.5, -0.07, 0.003, 0.31)),
        step("RandomGrayscale", 1),
        step("GaussianBlur", 9, (0.1, 0.1)),
        step("GaussianBlur", (3, 23), (1.9, 1.9)),
        step("RandomSolarize", 128, 1),
        step("RandomSolarize", 77.5, 1),
        step("RandomPosterize", 3, 1),
        step("RandomAdjustSharpness", 0.2, 1),
        step("RandomAdjustSharpness", 1.9, 1),
        step("RandomInvert", 1),
        step("RandomEqualize", 1),
    ],
)
def test_single_transforms(library, output, make):
    assert_same_outcomes(make(library), output)


@both_versions
def test_bicubic_warps_and_coloured_fills_on_pil_images(library):
    for transform in (
        library.RandomRotation((31, 31), BICUBIC, fill=(255, 0, 90)),
        library.RandomAffine(0, None, (1.4, 1.4), (5, 5), BICUBIC),
        library.Pad(9, (1, 200, 30)),
        library.Grayscale(3),
    ):
        assert_same_outcomes(transform, "pil", photos=PHOTOS[:2])


@both_versions
@both_outputs
def test_neighbouring_steps_fold_without_changing_the_result(library, output):
    steps = [
        library.ColorJitter(brightness=(0.6, 0.6)),
        library.RandomHorizontalFlip(1),
        library.RandomAutocontrast(1),
        library.RandomSolarize(150, 1),
        library.CenterCrop((100, 120)),
        library.RandomInvert(1),
        library.Resize(64),
        library.RandomVerticalFlip(1),
        library.CenterCrop((31, 50)),
        library.Resize((40, 70)),
        library.ColorJitter(contrast=(0.8, 0.8)),
    ]
    assert_same_outcomes(library.Compose(steps), output)


@both_versions
@both_outputs
@pytest.mark.parametrize(
    ("make", "draws"),
    [
        (lambda library: library.RandomCrop((151, 201), (1, 0, 0, 2), fill=9), 60),
        (lambda library: library.RandomCrop((152, 202), pad_if_needed=True, padding_mode="reflect"), 80),
        (lambda library: library.RandomAffine(0, (0.005, 0.008)), 200),
        (lambda library: library.ColorJitter((1.5, 1.5), (0.5, 0.5), (1.7, 1.7)), 80),
        (lambda library: library.RandomChoice([library.RandomInvert(1), library.RandomVerticalFlip()]), 40),
        (lambda library: library.RandomOrder([library.RandomInvert(1), library.Pad(9)]), 20),
        (lambda library: library.RandomApply([library.RandomInvert(1), library.RandomVerticalFlip(1)]), 20),
    ],
)
def test_transforms_with_a_few_outcomes(library, output, make, draws):
    assert_same_outcomes(make(library), output, draws, PHOTOS[:1])


@both_versions
@both_outputs
@pytest.mark.parametrize(
    "options",
    [
        {"magnitude": 9, "interpolation": BILINEAR},
        {"magnitude": 25, "interpolation": BILINEAR, "fill": [124, 116, 104]},
        {"magnitude": 13},
    ],
)
def test_every_operation_of_rand_augment(library, output, options):
    dull = PHOTOS[0].point(lambda level: 20 + level * 3 // 4)  # so that AutoContrast has something to do
    assert_same_outcomes(library.RandAugment(1, **options), output, 250, [dull])


@both_versions
@both_outputs
def test_every_operation_of_trivial_augment(library, output):
    assert_same_outcomes(library.TrivialAugmentWide(2, BILINEAR), output, 500, [small_photo(0, (70, 90))])


@both_versions
@both_outputs
def test_every_entry_of_auto_augment(library, output):
    transform = library.AutoAugment(interpolation=BILINEAR)
    attribute = "policies" if library is v1 else "_policies"
    policies = [getattr(library.AutoAugment(policy), attribute) for policy in v1.AutoAugmentPolicy]
    entries = {(name, magnitude) for policy in policies for pair in policy for name, _, magnitude in pair}
    for name, magnitude in sorted(entries, key=str):
        setattr(transform, attribute, [[(name, 1.0, magnitude)]])
        assert_same_outcomes(transform, output, 12, [small_photo(0, (70, 90))])


@pytest.mark.parametrize(
    "name", sorted(set(timm_policies.NAME_TO_OP) - {"Desaturate", "GaussianBlur", "GaussianBlurRand"})
)
@pytest.mark.parametrize("magnitude", [2.3, 10])
def test_every_operation_of_timm(name, magnitude):
    assert_same_outcomes(
        timm_policies.AugmentOp(name, 1, magnitude, {"img_mean": (124, 116, 104), "translate_const": 67}),
        "pil",
        40,
        PHOTOS[:1],
    )


@both_outputs
@pytest.mark.parametrize("longest", [0, 0.4, 1])
def test_timms_resize_and_crop_for_evaluation(output, longest):
    resize = timm_transforms.ResizeKeepRatio((120, 97), longest, "bicubic")
    assert_same_outcomes(v1.Compose([resize, timm_transforms.CenterCropOrPad((111, 90), fill=77)]), output)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16])
@pytest.mark.parametrize("library", [v1, v2])
def test_erasing_fills_the_drawn_box_and_nothing_else(library, dtype):
    value = (200, 3, 77) if dtype is torch.uint8 else (0.3, -2.1, 1e-6)
    convert = v2.ToDtype(dtype, scale=True)
    transform = library.Compose([convert, library.RandomErasing(1, value=value)])
    results = fused_results(transform, PHOTOS[0], "tensor", 5)
    for ours, [(_, _, box)] in zip(results, drawn_steps(transform, SIZE, 5), strict=True):
        fill = torch.tensor(value)[:, None, None]
        assert torch.equal(ours, v2.functional.erase(convert(as_tensor(PHOTOS[0])), *map(int, box[:4]), fill))


@pytest.mark.parametrize(
    ("erasing", "by_pixel"),
    [
        (v2.RandomErasing(1, value="random"), True),
        (TimmErasing(1, mode="pixel", device="cpu"), True),
        (TimmErasing(1, mode="rand", device="cpu"), False),
    ],
)
def test_erasing_with_noise_is_standard_normal(erasing, by_pixel):

    transform, noise = v2.Compose([v2.ToDtype(torch.float32), erasing]), []
    results = fused_results(transform, small_photo(0, (40, 40)), "tensor", 300)
    for ours, [(code, _, box)] in zip(results, drawn_steps(transform, (40, 40), 300), strict=True):
        patch = v2.functional.crop(ours, *map(int, box[:4])).flatten(1)
        assert code == Code.ERASE
        assert (patch.std(dim=1) > 0.1).tolist() == [by_pixel] * 3
        noise.append(patch if by_pixel else patch[:, :1])
    noise = torch.cat(noise, dim=1)
    assert kstest(noise.flatten(), "norm").pvalue > 0.001
    neighbours = torch.cat([noise[:, 1:], noise[:1, :-1]])
    assert (torch.corrcoef(neighbours) - torch.eye(4)).abs().max() < 5 / noise.shape[1] ** 0.5


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (2, 3), (33, 1), (37, 65), (130, 97)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@both_outputs
def test_vector_code_changes_no_pixel(size, mode, output):

    recipe, pixels = recipe_of(every_operation(output), mode, output), as_tensor(small_photo(0, size, mode)).numpy()
    renderings = [rendering_of(recipe, [size] * 200, len(pixels)) for _ in range(2)]
    for rendering, portable in zip(renderings, (False, True), strict=True):
        rendering.from_pixels(0, np.broadcast_to(pixels, (200, *pixels.shape)), portable=portable)
    assert all(map(np.array_equal, *(rendering.results[0] for rendering in renderings)))
