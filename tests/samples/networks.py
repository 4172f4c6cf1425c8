import numpy as np

from samples import HOST_OPS, Bad, BadOnlyHere, Rough, ints, samples

HOST_OPS.update("StatelessShuffle StatelessTruncatedNormalV2".split())


@samples("MatMul")
def matmul(draw):
    m, k, n = draw.size(), draw.size(3, 9), draw.size(4, 20)
    yield dict(a=draw(m, k), b=draw(k, n))
    yield dict(a=draw(k, m), b=draw(n, k), transpose_a=True, transpose_b=True)
    yield Rough(a=draw(29, 35), b=draw(70, 35), transpose_b=True)
    yield Rough(a=draw(2, 0), b=draw(0, 3))
    yield Bad(a=draw(2, 3), b=draw(2, 3))


@samples("BatchMatMulV2")
def batch_matmul(draw):
    yield dict(x=draw(2, 1, 3, 4), y=draw(3, 4, 5))
    yield dict(x=draw(2, 3, 4), y=draw(5, 4), adj_y=True)
    yield dict(x=draw(2, 4, 3), y=draw(2, 4, 5), adj_x=True)
    yield Bad(x=draw(2, 3, 4), y=draw(3, 4, 5))


@samples("Einsum")
def einsum(draw):
    yield dict(inputs=[draw(2, 3, 2, 4), draw(2, 5, 2, 4)], equation="btnh,bsnh->bnts")
    yield dict(inputs=[draw(2, 1, 3, 4), draw(3, 4, 2)], equation="...ij,...jk->...ki")
    yield dict(inputs=[draw(3, 3, 2), draw(4)], equation="iij,k->ki")
    yield dict(inputs=[draw(2, 3, 4)], equation="a...b->b...")
    yield Bad(inputs=[draw(2, 3), draw(4, 2)], equation="ij,jk->ik")


@samples("Softmax", "LogSoftmax")
def softmax(draw):
    yield dict(logits=draw(2, 3, 19))
    yield BadOnlyHere(logits=draw())


@samples("BiasAdd")
def bias_add(draw):
    yield dict(value=draw(2, 3, 5), bias=draw(5))
    yield dict(value=draw(2, 3, 2, 4), bias=draw(3), data_format="NCHW")
    yield Bad(value=draw(2, 3), bias=draw(2))


@samples("BiasAddV1")
def first_bias_add(draw):
    yield dict(value=draw(2, 3, 5), bias=draw(5))


@samples("SoftmaxCrossEntropyWithLogits")
def dense_loss(draw):
    yield Rough(features=draw(3, 5), labels=draw.array(draw.rng.dirichlet(np.ones(5), 3)))
    yield Bad(features=draw(3, 5), labels=draw(3, 4))


@samples("SparseSoftmaxCrossEntropyWithLogits")
def sparse_loss(draw):
    yield dict(features=draw(4, 18), labels=draw.indices(18, 4))
    yield Bad(features=draw(2, 3), labels=ints(0, 3))


def count(extent, size, stride, dilation, padding):
    return -(-extent // stride) if padding == "SAME" else (extent - (size - 1) * dilation - 1) // stride + 1


# input, window, channels of a group and of the result, strides, dilations, padding
PLANAR = [
    ((2, 5, 6, 3), (3, 2), (3, 5), (1, 1), (1, 1), "SAME"),
    ((1, 7, 6, 2), (3, 3), (2, 4), (2, 2), (1, 1), "SAME"),
    ((1, 8, 7, 2), (2, 1), (2, 4), (3, 3), (1, 1), "VALID"),
    ((1, 6, 7, 2), (2, 3), (2, 4), (1, 1), (2, 2), "VALID"),
]
SOLID = [((1, 4, 3, 5, 2), (2, 2, 3), (2, 4), (2, 1, 2), (1, 1, 1), "SAME")]


@samples(
    *[f"Conv2D{part}" for part in ("", "BackpropInput", "BackpropFilter")],
    *[f"Conv3D{part}" for part in ("", "BackpropInputV2", "BackpropFilterV2")],
    *[f"DepthwiseConv2dNative{part}" for part in ("", "BackpropInput", "BackpropFilter")],
)
def convolution(draw):
    depthwise = draw.op_name.startswith("Depthwise")
    for image, window, (depth, outputs), strides, dilations, padding in SOLID if "3D" in draw.op_name else PLANAR:
        if depthwise and max(dilations) > 1:
            continue  # the reference's CPU kernels ignore dilations there
        kernel = (*window, depth, outputs // 2 if depthwise else outputs)
        counts = [count(*axis, padding) for axis in zip(image[1:], window, strides, dilations)]
        result = (image[0], *counts, kernel[-1] * depth if depthwise else outputs)
        attrs = dict(strides=[1, *strides, 1], dilations=[1, *dilations, 1], padding=padding)
        if "Input" in draw.op_name:
            yield dict(input_sizes=ints(*image), filter=draw(*kernel), out_backprop=draw(*result), **attrs)
        elif "Filter" in draw.op_name:
            yield dict(input=draw(*image), filter_sizes=ints(*kernel), out_backprop=draw(*result), **attrs)
        else:
            yield dict(input=draw(*image), filter=draw(*kernel), **attrs)
    if draw.op_name == "Conv2D":
        plain = dict(strides=[1, 1, 1, 1], padding="VALID")
        yield dict(input=draw(1, 4, 4, 4), filter=draw(2, 2, 2, 6), **plain)
        yield dict(
            input=draw(1, 4, 4, 1),
            filter=draw(3, 3, 1, 4),
            strides=[1, 2, 1, 1],
            padding="EXPLICIT",
            explicit_paddings=[0, 0, 3, 0, 1, 2, 0, 0],
        )
        yield Bad(input=draw(1, 4, 4, 3), filter=draw(2, 2, 2, 4), **plain)


def largest_in_windows(x, window, strides, padding):
    counts = [count(*axis, 1, padding) for axis in zip(x.shape[1:], window, strides)]
    befores = [max((n - 1) * s + k - e, 0) // 2 for n, s, k, e in zip(counts, strides, window, x.shape[1:])]
    result = np.empty((x.shape[0], *counts, x.shape[-1]), x.dtype)
    for place in np.ndindex(*counts):
        cells = [slice(max(i * s - b, 0), i * s - b + k) for i, s, b, k in zip(place, strides, befores, window)]
        result[(slice(None), *place)] = x[(slice(None), *cells)].max(tuple(range(1, x.ndim - 1)))
    return result


@samples(*[f"MaxPool{size}{part}" for size in ("", "3D") for part in ("", "Grad", "GradGrad")])
@samples("MaxPoolV2", "MaxPoolGradV2", "MaxPoolGradGradV2")
@samples(*[f"AvgPool{size}{part}" for size in ("", "3D") for part in ("", "Grad")])
def pooling(draw):
    name = draw.op_name.removesuffix("V2")
    planar = [
        ((2, 5, 7, 3), (2, 2), (2, 2), "VALID"),
        ((1, 5, 6, 2), (3, 3), (2, 1), "SAME"),
        ((1, 7, 4, 2), (2, 1), (3, 2), "SAME"),
    ]
    for image, window, strides, padding in (
        [((1, 4, 3, 5, 2), (2, 2, 3), (2, 1, 2), "SAME")] if "3D" in name else planar
    ):
        attrs = dict(ksize=[1, *window, 1], strides=[1, *strides, 1], padding=padding)
        if name != draw.op_name:
            attrs |= {key: ints(*attrs[key]) for key in ("ksize", "strides")}
        x = draw(*image)
        y = largest_in_windows(x, window, strides, padding)
        if not name.endswith("Grad"):
            yield {"value" if name == "AvgPool" else "input": x, **attrs}
        elif name.startswith("Avg"):
            yield dict(orig_input_shape=ints(*image), grad=draw(*y.shape), **attrs)
        else:
            yield Rough(
                orig_input=x, orig_output=y, grad=draw(*(image if name.endswith("GradGrad") else y.shape)), **attrs
            )


GENERATOR = dict(key=np.array([0x1234567890], np.uint64), counter=np.array([2**64 - 3, 5], np.uint64), alg=np.int32(1))


@samples("StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2")
def stateless(draw):
    yield dict(shape=ints(7, 15), dtype=draw.dtype.name, **GENERATOR)
    yield Bad(shape=ints(-1), dtype=draw.dtype.name, **GENERATOR)


@samples("StatelessRandomUniformIntV2")
def stateless_integers(draw):
    yield dict(shape=ints(77), minval=draw.array(-5), maxval=draw.array(1000), **GENERATOR)


@samples("StatelessRandomGetKeyCounter")
def key_and_counter(draw):
    yield dict(seed=draw.array([-3, 123456]))
    yield Bad(seed=draw.array([1]))


@samples("StatelessShuffle")
def stateless_shuffle(draw):
    yield Rough(value=draw(11, 2), **GENERATOR)
