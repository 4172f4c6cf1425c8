import numpy as np

from samples import HOST_OPS, Bad, Departs, Rough, ints, samples

HOST_OPS.update(f"Fractional{kind}Pool{part}" for kind in ("Max", "Avg") for part in ("", "Grad"))


@samples("SpaceToBatchND", "SpaceToBatch")
def space_to_batch(draw):
    block = dict(block_shape=ints(2, 3)) if draw.op_name.endswith("ND") else dict(block_size=2)
    yield dict(input=draw(2, 3, 4, 2), paddings=ints([1, 0], [0, 2]), **block)
    yield Bad(input=draw(2, 3, 4, 2), paddings=ints([0, 0], [0, 2]), **block)


@samples("BatchToSpaceND", "BatchToSpace")
def batch_to_space(draw):
    block = dict(block_shape=ints(2, 3)) if draw.op_name.endswith("ND") else dict(block_size=2)
    yield dict(input=draw(12, 2, 3, 2), crops=ints([1, 0], [1, 2]), **block)
    yield Bad(input=draw(5, 2, 3, 2), crops=ints([0, 0], [0, 0]), **block)
    yield Bad(input=draw(12, 2, 3, 2), crops=ints([5, 0], [0, 0]), **block)


@samples("SpaceToDepth", "DepthToSpace")
def depth(draw):
    yield dict(input=draw(2, 4, 6, 8), block_size=2)
    yield Bad(input=draw(2, 4, 6, 8), block_size=3)


@samples(*[f"{name}Grad" for name in "Relu Relu6 LeakyRelu Softplus Softsign Elu Selu".split()])
def activation_backprop(draw):
    at = "outputs" if draw.op_name in ("EluGrad", "SeluGrad") else "features"
    yield {"gradients": draw(3, 7), at: draw(3, 7, high=8)}
    yield Bad({"gradients": draw(3), at: draw(4)})


@samples(*[f"{name}Grad" for name in "Tanh Sigmoid Sqrt Rsqrt Reciprocal Inv".split()])
def arithmetic_backprop(draw):
    yield dict(y=draw(3, 7, low=0.3), dy=draw(3, 7))


@samples("BiasAddGrad")
def bias_backprop(draw):
    yield dict(out_backprop=draw(2, 3, 4))
    yield dict(out_backprop=draw(2, 3, 4, 2), data_format="NCHW")
    yield Bad(out_backprop=draw(3))


@samples("L2Loss")
def l2_loss(draw):
    yield dict(t=draw(3, 5))


def channel_values(draw, *names):
    return {name: draw.rng.uniform(0.5, 2, 3).astype(np.float32) for name in names}


@samples("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(draw):
    """The reference leaves its reserve spaces unset, so a conformance program compares the other outputs."""
    vectors = channel_values(draw, "scale", "offset", "mean", "variance")
    yield Departs(x=draw(2, 2, 4, 3), **vectors)
    yield Departs(x=draw(2, 3, 4, 2), data_format="NCHW", exponential_avg_factor=0.25, **vectors)
    yield Departs(x=draw(2, 2, 4, 3), is_training=False, epsilon=0.01, **vectors)
    yield Bad(x=draw(2, 2, 4, 2), **vectors)


@samples("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_backprop(draw):
    spaces = [f"reserve_space_{n}" for n in range(1, 3 + draw.op_name.endswith("3"))]
    for training in (True, False):
        vectors = channel_values(draw, "scale", *spaces)
        yield Departs(y_backprop=draw(2, 2, 4, 3), x=draw(2, 2, 4, 3), is_training=training, **vectors)


@samples("LRN", "LRNGrad")
def local_response(draw):
    attrs = dict(depth_radius=2, bias=2.0, alpha=0.3, beta=0.75)
    if draw.op_name == "LRN":
        yield dict(input=draw(1, 2, 3, 7), **attrs)
        yield Bad(input=draw(2, 3, 7))
    else:
        yield dict({name: draw(1, 2, 3, 7) for name in ("input_grads", "input_image", "output_image")}, **attrs)


@samples("Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilation(draw):
    for padding, strides, rates, sizes in [("SAME", (2, 1), (1, 2), (3, 6)), ("VALID", (1, 2), (2, 1), (3, 2))]:
        backprop = dict(out_backprop=draw(2, *sizes, 2)) if "Backprop" in draw.op_name else {}
        attrs = dict(strides=[1, *strides, 1], rates=[1, *rates, 1], padding=padding)
        # 16-bit sums tie in the reference where float32 sums do not.
        x, kernel = (np.round(draw(*shape) * 4).astype(draw.dtype) for shape in [(2, 5, 6, 2), (2, 3, 2)])
        yield Rough(input=x, filter=kernel, **backprop, **attrs)
    yield Bad(input=draw(2, 5, 6, 2), filter=draw(2, 3, 3), **backprop, **attrs)


@samples("MaxPoolWithArgmax", "MaxPoolGradWithArgmax", "MaxPoolGradGradWithArgmax")
def pooling_with_positions(draw):
    for whole in (False, True):
        attrs = dict(ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME", include_batch_in_index=whole)
        image, pooled = (2, 5, 4, 2), (2, 3, 2, 2)
        if "Grad" in draw.op_name:
            positions = draw.indices(40, *pooled, dtype=np.int64) + whole * np.arange(2).reshape(2, 1, 1, 1) * 40
            attrs |= dict(grad=draw(*(image if "GradGrad" in draw.op_name else pooled)), argmax=positions)
        yield dict(input=draw(*image), **attrs)


@samples("FractionalMaxPool", "FractionalAvgPool")
def fractional_pooling(draw):
    for overlapping in (False, True):
        attrs = dict(pooling_ratio=[1, 2.0, 3.0, 1], overlapping=overlapping)
        yield Rough(value=draw(2, 6, 6, 2), **attrs)
    yield Bad(value=draw(2, 6, 6, 2), pooling_ratio=[1, 7.0, 1, 1])


@samples("FractionalMaxPoolGrad", "FractionalAvgPoolGrad")
def fractional_backprop(draw):
    x = draw(2, 5, 4, 2)
    lines = dict(row_pooling_sequence=np.array([0, 2, 5]), col_pooling_sequence=np.array([0, 1, 3, 4]))
    for extra in (0, 1):
        cells = [[x[:, r : s + extra, c : d + extra] for c, d in [(0, 1), (1, 3), (3, 4)]] for r, s in [(0, 2), (2, 5)]]
        y = np.array([[cell.max((1, 2)) for cell in row] for row in cells]).transpose(2, 0, 1, 3)
        first = (
            dict(orig_input=x, orig_output=y)
            if "Max" in draw.op_name
            else {"orig_input_tensor_shape": np.array(x.shape)}
        )
        yield dict(out_backprop=draw(*y.shape), overlapping=bool(extra), **first, **lines)
