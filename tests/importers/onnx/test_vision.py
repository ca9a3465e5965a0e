"""Transposed, deformable and run-time convolutions, resizing, sampling and the further pools, against onnxruntime."""

import itertools
import random

import numpy as np
import pytest

from onnx2c_edge.errors import Refusal
from tests.models import check, declare, kinds, load, normal, parse, single

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def with_inputs(model, *names):
    """The model, with these of its constants as run-time inputs."""
    for constant in [each for each in model.graph.initializer if each.name in names]:
        declared = parse(f"({declare(constant.name, constant.dims)}) => (y) {{ y = Identity({constant.name}) }}")
        model.graph.input.extend(declared.graph.input)
        model.graph.initializer.remove(constant)
    return model


def random_convolution(operator, seed):
    chooser = random.Random(seed)
    axes, groups, inputs, outputs = (chooser.randint(1, 3) for _ in range(4))

    def each(low, high, times=1):
        return [chooser.randint(low, high) for _ in range(axes * times)]

    kernel, strides, sizes = each(1, 4), each(1, 5 if axes < 3 else 2), each(5, 8)
    attributes = {"group": groups, "strides": strides, "dilations": each(1, 2), "pads": each(0, 2, 2)}
    if operator == "Conv":
        weights, sizes = normal(groups * outputs, inputs, *kernel), each(7, 9)
    else:
        weights = normal(groups * inputs, outputs, *kernel)
        attributes["output_padding"] = [chooser.randrange(stride) for stride in strides]
    shape = (chooser.randint(1, 2), groups * inputs, *sizes)
    model = single(operator, shape, weights, normal(groups * outputs), **attributes)
    return with_inputs(model, *chooser.choice([(), (), (), ("c0",), ("c1",), ("c0", "c1")]))


@pytest.mark.parametrize(("operator", "count"), [("Conv", 20), ("ConvTranspose", 60)])
def test_convolutions(operator, count):
    for seed in range(count):
        check(random_convolution(operator, seed))


@pytest.mark.parametrize("opset", [7, 11])
def test_conv_transpose_works_out_its_padding(opset):
    for auto_pad, shape in itertools.product([None, "SAME_UPPER", "SAME_LOWER", "VALID"], [None, [8, 14], [9, 15]]):
        attributes = {"auto_pad": auto_pad, "output_shape": shape, "strides": [2, 3], "opset": opset}
        check(single("ConvTranspose", (1, 2, 4, 5), normal(2, 3, 3, 4), **attributes))


@pytest.mark.parametrize(("size", "groups"), [(2, 1), (3, 1), (4, 1), (3, 4), (4, 4)])
def test_conv_transpose_multiplies_no_zeros_and_takes_in_what_follows(size, groups):
    text = f"""(float[1,4,6,6] x) => (y) {{
        up = ConvTranspose<strides=[2,2], group={groups}>(x, w)  normal = BatchNormalization(up, a, b, b, v)
        y = Relu(normal) }}"""
    constants = {"w": normal(4, 4 // groups, size, size), "a": normal(4), "b": normal(4, seed=1), "v": np.ones(4, "f")}
    graph = check(parse(text, **constants), channels_last_io=True)
    assert set(kinds(graph).split()) - {"Concat"} == {"Conv", "Remap"}
    weights = [node.op.weights for node in graph.nodes if node.macs]
    assert sum(each.size for each in weights) == constants["w"].size


def resize(shape, *, roi=None, scales=None, sizes=None, **attributes):
    return single("Resize", shape, roi, scales and np.array(scales, np.float32), sizes, **attributes)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_resize(transformation):
    ways = [{"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS]
    ways += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}]
    targets = [
        {"scales": [1, 1, 2, 3]},
        {"scales": [1, 1, 0.7, 1.3]},
        {"sizes": [2, 3, 1, 14]},
        {"sizes": [2, 3, 23, 4]},
    ]
    for way, target in itertools.product(ways, targets):
        check(resize((2, 3, 10, 6), coordinate_transformation_mode=transformation, **way, **target))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialiasing(mode):
    for outside, sizes in itertools.product([0, 1], [[3, 4], [7, 20]]):
        check(resize((1, 2, 11, 9), sizes=sizes, axes=[2, 3], mode=mode, antialias=1, exclude_outside=outside))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_other_axes(mode):
    for shape, scales in [((4, 5), [2, 1.5]), ((1, 4, 5, 3), [1, 2, 2, 1]), ((1, 2, 3, 4, 5), [1, 1, 2, 1.5, 0.6])]:
        check(resize(shape, scales=scales, mode=mode))
    for policy in ("not_larger", "not_smaller"):
        check(resize((1, 2, 4, 6), sizes=[7, 9], axes=[3, 2], mode=mode, keep_aspect_ratio_policy=policy))


@pytest.mark.parametrize("roi", [[0.2, 0.1, 0.9, 0.6], [-0.3, 0.4, 1.2, 1.7], [0.9, 1.3, 0.1, 0.2]])
def test_crop_and_resize(roi):
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "axes": [2, 3]}
    for mode in ("nearest", "linear"):
        check(resize((1, 2, 6, 5), roi=roi, sizes=[4, 7], mode=mode, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_opsets(mode):
    shape, scales = (1, 2, 4, 7), [1.0, 1.0, 2.5, 3.0]
    check(single("Upsample", shape, opset=7, scales=scales, mode=mode))
    check(single("Upsample", shape, scales, opset=9, mode=mode))
    check(single("Resize", shape, [1, 1, 2.5, 0.6], opset=10, mode=mode))
    attributes = {"opset": 11, "coordinate_transformation_mode": "tf_half_pixel_for_nn", "mode": mode}
    check(single("Resize", shape, np.zeros(0, np.float32), scales, **attributes))


def test_resize_of_integers():
    check(resize((1, 2, 4, 5), scales=[1, 1, 2, 3], dtype="int8"))
    check(resize((1, 2, 4, 5), scales=[1, 1, 2, 3], dtype="uint8", mode="linear"), tolerance=1)  # onnxruntime truncates


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    for mode, corners in itertools.product(["nearest", "linear", "cubic"], [0, 1]):
        for sizes in [(4, 5)] if mode == "cubic" else [(4, 5), (3, 2, 4)]:
            grid = normal(2, *(3 for _ in sizes), len(sizes)) * 1.5
            attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners, "opset": 20}
            check(single("GridSample", (2, 3, *sizes), grid, **attributes))


@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 3, 2, 4]])
def test_affine_grid(size):
    for corners in (0, 1):
        check(single("AffineGrid", (2, len(size) - 2, len(size) - 1), size, align_corners=corners, opset=20))


def test_deform_conv():
    operands = normal(6, 2, 3, 2), normal(2, 2 * 6 * 2, 3, 5), normal(6), normal(2, 2 * 6, 3, 5)
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    for run_time in [("c1", "c3"), ("c0", "c1", "c2")]:
        check(with_inputs(single("DeformConv", (2, 4, 5, 6), *operands, **attributes), *run_time))


BOXES = np.array(
    [[0, 0, 9, 7], [2.3, 1.1, 2.9, 6.2], [-6, -3, 30, 25], [-900, 3, 700, 5], [40, 40, 50, 50]], np.float32
)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode):
    for opset, samples in itertools.product([10, 16], [0, 2]):
        attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7, "sampling_ratio": samples}
        check(single("RoiAlign", (2, 3, 6, 7), BOXES, [0, 1, 1, 0, 1], opset=opset, mode=mode, **attributes))


def test_max_roi_pool():
    regions = np.insert(BOXES, 0, [0, 1, 1, 0, 1], axis=1)
    check(single("MaxRoiPool", (2, 3, 6, 7), regions, pooled_shape=[2, 3], spatial_scale=0.7))


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_further_pools(axes):
    shape = (2, 3, 7, 6, 5)[: 2 + axes]
    window = {"kernel_shape": [3, 2, 2][:axes], "strides": [2, 1, 2][:axes], "pads": [1] * axes + [0] * axes}
    for flag in (0, 1):
        check(single("AveragePool", shape, count_include_pad=flag, ceil_mode=flag, **window))
        check(single("LpPool", shape, p=2 + flag, **window))
        dtype = "uint8" if flag else "float"
        model = single("MaxPool", shape, dtype=dtype, storage_order=flag, dilations=[2] * axes, **window)
        model.graph.node[0].output.append("indices")
        model.graph.output.add().name = "indices"
        check(model)


def test_an_average_on_which_runtimes_disagree_is_refused():
    window = {"kernel_shape": [5], "strides": [3], "dilations": [2]}
    with pytest.raises(Refusal, match="explicit padding"):
        load(single("AveragePool", (1, 1, 11), ceil_mode=1, count_include_pad=1, **window))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_window_may_be_larger_than_its_input(operator):
    for ceil_mode, include in itertools.product([0, 1], [0, 1] if operator == "AveragePool" else [None]):
        window = {"kernel_shape": [3, 5], "strides": [2, 3], "pads": [0, 1, 0, 0], "count_include_pad": include}
        check(single(operator, (1, 2, 2, 2), ceil_mode=ceil_mode, **window))
