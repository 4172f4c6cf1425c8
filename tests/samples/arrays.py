import numpy as np

from samples import HOST_OPS, Bad, Departs, Rough, ints, samples

HOST_OPS.update("TopKV2 Unique Where".split())


def simple(op_name, *makers):
    samples(op_name)(lambda draw: (make(draw) for make in makers))


simple("IdentityN", lambda d: dict(input=[d(2), d(3, 1)]))
simple("EnsureShape", lambda d: dict(input=d(2, 3), shape=[None, 3]), lambda d: Bad(input=d(2, 3), shape=[3, 3]))
simple("Fill", lambda d: dict(dims=ints(3, 20), value=d()), lambda d: Bad(dims=ints(-1), value=d()))
simple(
    "BroadcastArgs",
    lambda d: dict(s0=d.array([2, 1, 3]), s1=d.array([4, 1])),
    lambda d: Bad(s0=d.array([2]), s1=d.array([3])),
)
simple(
    "BroadcastGradientArgs",
    lambda d: dict(s0=d.array([2, 1, 3]), s1=d.array([4, 1])),
    lambda d: dict(s0=d.array([1, 2]), s1=d.array([1, 2])),
)
simple(
    "Range",
    lambda d: Rough(start=d.array(2), limit=d.array(90), delta=d.array(1)),
    lambda d: Rough(start=d.array(7), limit=d.array(-3), delta=d.array(-3)),
    lambda d: Bad(start=d.array(1), limit=d.array(5), delta=d.array(0)),
)
simple(
    "Reshape",
    lambda d: dict(tensor=d(4, 6), shape=ints(3, -1, 2)),
    lambda d: dict(tensor=d(0, 6), shape=ints(-1, 3)),
    lambda d: Bad(tensor=d(4, 6), shape=ints(5, -1)),
)
simple("ExpandDims", lambda d: dict(input=d(2, 3), axis=np.int32(-2)), lambda d: Bad(input=d(2), axis=np.int32(2)))
simple(
    "Squeeze",
    lambda d: dict(input=d(1, 3, 1)),
    lambda d: dict(input=d(1, 3, 1), axis=[-1]),
    lambda d: Bad(input=d(2), axis=[0]),
)
simple(
    "Transpose",
    lambda d: dict(x=d(3, 4, 5), perm=ints(2, 0, 1)),
    lambda d: Rough(x=d(37, 21), perm=ints(1, 0)),
    lambda d: Bad(x=d(2, 3), perm=ints(0, 0)),
)
simple("InvertPermutation", lambda d: dict(x=d.array([2, 0, 3, 1])), lambda d: Bad(x=d.array([0, 0])))
simple("BroadcastTo", lambda d: dict(input=d(3, 1), shape=ints(2, 3, 18)), lambda d: Bad(input=d(3), shape=ints(3, 2)))
simple(
    "ConcatV2",
    lambda d: dict(values=[d(2, 3), d(2, 0), d(2, 17)], axis=np.int32(-1)),
    lambda d: dict(values=[d(2, 3), d(2, 3)], axis=np.int32(0)),
    lambda d: Bad(values=[d(2, 3), d(3, 3)], axis=np.int32(1)),
)
simple("Pack", lambda d: dict(values=[d(2, 3), d(2, 3)], axis=-2), lambda d: Bad(values=[d(2), d(3)]))
simple("Unpack", lambda d: dict(value=d(2, 3, 4), num=3, axis=1), lambda d: Bad(value=d(2), num=3))
simple(
    "Split",
    lambda d: dict(axis=np.int32(1), value=d(2, 6), num_split=3),
    lambda d: Bad(axis=np.int32(0), value=d(5), num_split=2),
)
simple(
    "SplitV",
    lambda d: dict(value=d(7, 2), size_splits=ints(2, -1, 1), axis=np.int32(0), num_split=3),
    lambda d: Bad(value=d(5), size_splits=ints(2, 2), axis=np.int32(0), num_split=2),
)
simple("Tile", lambda d: dict(input=d(2, 3), multiples=ints(3, 2)), lambda d: Bad(input=d(2), multiples=ints(1, 2)))
simple(
    "Pad",
    lambda d: dict(input=d(2, 15), paddings=ints([1, 0], [2, 3])),
    lambda d: Bad(input=d(2), paddings=ints([-1, 0])),
)
simple("PadV2", lambda d: Rough(input=d(2, 3), paddings=ints([0, 2], [1, 1]), constant_values=d()))
simple("ReverseV2", lambda d: dict(tensor=d(3, 2, 19), axis=ints(0, -1)), lambda d: Bad(tensor=d(3), axis=ints(1)))
simple("MatrixBandPart", lambda d: dict(input=d(2, 4, 5), num_lower=np.int32(1), num_upper=np.int32(-1)))
simple(
    "Slice",
    lambda d: dict(input=d(4, 5, 6), begin=ints(1, 0, 2), size=ints(2, -1, 3)),
    lambda d: Bad(input=d(4), begin=ints(2), size=ints(3)),
)
CUTS = [
    dict(begin=ints(0, 1), end=ints(2, 100), strides=ints(1, 3)),
    dict(begin=ints(-1, 0, 0), end=ints(0, 0, 0), strides=ints(-2, 1, 1), end_mask=1, ellipsis_mask=2, new_axis_mask=4),
    dict(begin=ints(-2, 0), end=ints(-1, 0), strides=ints(1, 1), shrink_axis_mask=1, begin_mask=2, end_mask=2),
]
SLICED = [((2, 9), (2, 3)), ((3, 2, 3), (2, 2, 3, 1)), ((3, 9), (9,))]


@samples("StridedSlice", "StridedSliceGrad")
def strided(draw):
    for (whole, part), cut in zip(SLICED, CUTS):
        yield (
            dict(input=draw(*whole), **cut)
            if draw.op_name == "StridedSlice"
            else dict(shape=ints(*whole), dy=draw(*part), **cut)
        )
    if draw.op_name == "StridedSlice":
        yield Bad(input=draw(3), begin=ints(3), end=ints(4), strides=ints(1), shrink_axis_mask=1)


simple(
    "GatherV2",
    lambda d: dict(params=d(5, 18), indices=d.indices(5, 2, 3), axis=np.int32(0)),
    lambda d: dict(params=d(2, 5, 3), indices=d.indices(5, 19, dtype=np.int64), axis=np.int32(-2)),
    lambda d: dict(params=d(2, 3, 5), indices=d.indices(5, 2, 4), axis=np.int32(2), batch_dims=1),
    lambda d: Bad(params=d(3), indices=ints(0, 3), axis=np.int32(0)),
    lambda d: Bad(params=d(3), indices=ints(-1), axis=np.int32(0)),
)
simple(
    "GatherNd",
    lambda d: dict(params=d(3, 4, 2), indices=d.indices(3, 5, 2)),
    lambda d: Bad(params=d(3, 2), indices=ints([0, 2])),
)
simple(
    "ScatterNd",
    lambda d: dict(indices=d.indices(3, 6, 1), updates=d(6, 17), shape=ints(4, 17)),
    lambda d: Bad(indices=ints([4]), updates=d(1), shape=ints(4)),
)


@samples(*[f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Max", "Min")])
def tensor_scatter(draw):
    yield dict(tensor=draw(3, 4, 2), indices=ints([0, 3], [2, 1]), updates=draw(2, 2, low=-2, high=2.5))
    yield Bad(tensor=draw(3), indices=ints([3]), updates=draw(1))


@samples("UnsortedSegmentSum", "UnsortedSegmentMax", "UnsortedSegmentMin")
def segments(draw):
    yield dict(data=draw(2, 3, 4), segment_ids=ints([0, 2, -1], [2, 1, 0]), num_segments=np.int32(3))
    yield Rough(data=draw(2), segment_ids=ints(0, 0), num_segments=np.int32(2))
    yield Bad(data=draw(2), segment_ids=ints(0, 2), num_segments=np.int32(2))


simple("OneHot", lambda d: Rough(indices=ints([0, 4], [-1, 2]), depth=np.int32(4), on_value=d(), off_value=d(), axis=1))
simple("Where", lambda d: dict(condition=np.where(d.rng.random((3, 4)) < 0.5, d(3, 4), np.zeros((), d.dtype))))
simple("Unique", lambda d: Rough(x=d(5)[[0, 1, 0, 3, 1, 4]]), lambda d: Bad(x=d(2, 2)))
simple("TopKV2", lambda d: dict(input=d(2, 7), k=np.int32(3)), lambda d: Bad(input=d(2), k=np.int32(3)))
simple(
    "InTopKV2",
    lambda d: dict(predictions=d.rng.random((5, 4), np.float32), targets=d.array([0, 3, 1, 9, 2]), k=d.array(2)),
)


@samples("Sum", "Mean", "Prod", "Max", "Min", "All", "Any")
def reduction(draw):
    small = dict(low=0.5, high=1.5) if draw.op_name == "Prod" else {}
    yield dict(input=draw(3, 2, 18, **small), axis=ints(0))
    yield dict(input=draw(3, 2, 3, **small), axis=ints(-1, 0), keep_dims=True)
    yield dict(input=draw(2, 3), axis=ints())
    if draw.op_name != "Mean":
        yield Rough(input=draw(2, 0), axis=ints(1))
    if draw.is_float:
        yield Rough(input=draw.array([[1, np.nan, 2], [np.inf, 1, 0.5]]), axis=ints(1))
    yield Bad(input=draw(2), axis=ints(1))


@samples("ArgMax", "ArgMin")
def positions(draw):
    yield dict(input=draw(3, 21), dimension=np.int32(-1))
    yield dict(input=draw(4, 2, 3), dimension=np.int32(0), output_type="int32")
    yield Bad(input=draw(2, 0), dimension=np.int32(1))


@samples("Cumsum", "Cumprod")
def scans(draw):
    yield dict(x=draw(3, 18), axis=np.int32(0))
    yield dict(x=draw(2, 4), axis=np.int32(-1), exclusive=True, reverse=True)
    yield Bad(x=draw(2), axis=np.int32(1))


HOST_OPS.update(["CumulativeLogsumexp", "Timestamp"])
simple("ShapeN", lambda d: dict(input=[d(2, 3), d()], out_type="int64"))
simple(
    "EuclideanNorm",
    lambda d: (Departs if d.dtype.itemsize == 1 else dict)(input=d(3, 4, 5), axis=ints(0, -1)),
    lambda d: Bad(input=d(3), axis=ints(1)),
)
simple(
    "CumulativeLogsumexp",
    lambda d: dict(x=d(3, 6), axis=np.int32(1)),
    lambda d: dict(x=d(4, 2), axis=np.int32(-2), reverse=True),
    lambda d: Rough(x=d(5), axis=np.int32(0), exclusive=True),
)
simple(
    "MirrorPad",
    lambda d: dict(input=d(3, 4), paddings=ints([2, 1], [0, 3]), mode="REFLECT"),
    lambda d: dict(input=d(2, 3), paddings=ints([2, 2], [0, 0]), mode="SYMMETRIC"),
    lambda d: Bad(input=d(2), paddings=ints([2, 0]), mode="REFLECT"),
)
simple(
    "MirrorPadGrad",
    lambda d: dict(input=d(6, 7), paddings=ints([2, 1], [0, 3]), mode="REFLECT"),
    lambda d: dict(input=d(6), paddings=ints([2, 2]), mode="SYMMETRIC"),
    lambda d: Bad(input=d(2), paddings=ints([2, 1]), mode="REFLECT"),
)
simple(
    "Roll",
    lambda d: dict(input=d(3, 5), shift=ints(-7, 1, 4), axis=ints(1, 0, -1)),
    lambda d: dict(input=d(0, 2), shift=np.int32(1), axis=np.int32(0)),
    lambda d: Bad(input=d(3), shift=ints(1, 2), axis=ints(0)),
)
simple(
    "ReverseSequence",
    lambda d: dict(input=d(4, 2, 3), seq_lengths=ints(4, 0, 2), seq_dim=0, batch_dim=2),
    lambda d: Bad(input=d(1, 2), seq_lengths=ints(3), seq_dim=1),
)
simple(
    "UnravelIndex",
    lambda d: dict(indices=d.array([0, 23, 7]), dims=d.array([2, 3, 4])),
    lambda d: dict(indices=d.array(5), dims=d.array([2, 3])),
    lambda d: Bad(indices=d.array(6), dims=d.array([2, 3])),
)


@samples("Select")
def select_rows(draw):
    for shape in [(), (3,), (3, 4)]:
        yield dict(condition=np.asarray(draw.rng.random(shape) < 0.5), x=draw(3, 4), y=draw(3, 4))
    yield Bad(condition=np.ones(4, bool), x=draw(3, 4), y=draw(3, 4))


simple(
    "Concat",
    lambda d: dict(concat_dim=np.int32(-1), values=[d(2, 3), d(2, 1)]),
    lambda d: Bad(concat_dim=np.int32(0), values=[d(2, 3), d(2, 1)]),
)
simple(
    "Gather", lambda d: dict(params=d(4, 3), indices=ints([3, 0], [0, 1])), lambda d: Bad(params=d(2), indices=ints(2))
)
simple("ConjugateTranspose", lambda d: dict(x=d(2, 3, 4), perm=ints(2, 0, 1)))
simple("DeepCopy", lambda d: dict(x=d(3)))
simple(
    "LinSpace",
    lambda d: dict(start=d(), stop=d(low=4, high=9), num=np.int32(7)),
    lambda d: Bad(start=d(), stop=d(), num=np.int32(0)),
)
