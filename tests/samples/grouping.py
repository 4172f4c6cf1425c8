import numpy as np

from samples import HOST_OPS, Bad, Rough, ints, samples
from samples.arrays import simple

SORTED = [f"Segment{kind}" for kind in ("Sum", "Mean", "Prod", "Max", "Min")]
UNIQUE = "UniqueV2 UniqueWithCounts UniqueWithCountsV2".split()
HOST_OPS.update(SORTED, UNIQUE, "DynamicPartition DynamicStitch ParallelDynamicStitch ListDiff NthElement".split())


@samples(*SORTED)
def sorted_segments(draw):
    yield dict(data=draw(5, 3), segment_ids=ints(0, 0, 2, 3, 3))
    yield dict(data=draw(0, 3), segment_ids=ints())
    yield Bad(data=draw(2), segment_ids=ints(1, 0))
    yield Bad(data=draw(2), segment_ids=ints(0))


simple("UnsortedSegmentProd", lambda d: dict(data=d(5, 3), segment_ids=ints(2, 0, -1, 2, 0), num_segments=np.int32(4)))
simple(
    "Bincount",
    lambda d: Rough(arr=d.indices(7, 3, 4), size=np.int32(5), weights=d(3, 4)),
    lambda d: Rough(arr=d.indices(7, 20), size=np.int32(9), weights=d(0)),
    lambda d: Bad(arr=ints(1, -1), size=np.int32(5), weights=d(0)),
)
simple(
    "DenseBincount",
    lambda d: Rough(input=d.indices(7, 3, 9), size=np.int32(5), weights=d(3, 9)),
    lambda d: Rough(input=d.indices(7, 9), size=np.int32(8), weights=d(0), binary_output=True),
    lambda d: Bad(input=ints(1, 2), size=np.int32(5), weights=d(3)),
)
simple(
    "HistogramFixedWidth",
    lambda d: dict(values=d(4, 9), value_range=d.array([-2, 3]), nbins=np.int32(4)),
    lambda d: Bad(values=d(4), value_range=d.array([2, 2]), nbins=np.int32(4)),
)
simple(
    "DynamicPartition",
    lambda d: dict(data=d(2, 4, 3), partitions=d.indices(3, 2, 4), num_partitions=4),
    lambda d: dict(data=d(3), partitions=np.int32(1), num_partitions=2),
    lambda d: Bad(data=d(2), partitions=ints(0, 2), num_partitions=2),
)
simple(
    "DynamicStitch",
    lambda d: dict(indices=[ints(2, 0), np.int32(1), ints([3, 2])], data=[d(2, 3), d(3), d(1, 2, 3)]),
    lambda d: Bad(indices=[ints(-1, 0)], data=[d(2)]),
)
simple("ParallelDynamicStitch", lambda d: dict(indices=[ints(2, 0), ints(1)], data=[d(2), d(1)]))
simple("UniqueWithCounts", lambda d: dict(x=d(4)[[1, 0, 1, 3, 0]]), lambda d: Bad(x=d(2, 2)))
for name in ("UniqueV2", "UniqueWithCountsV2"):
    simple(name, lambda d: dict(x=d(2, 4)[:, [1, 0, 1, 3]], axis=ints(-1)), lambda d: dict(x=d(5), axis=ints()))
simple("ListDiff", lambda d: dict(x=(x := d(6)), y=x[[4, 1]]), lambda d: Bad(x=d(2, 2), y=d(2)))
for name in ("LowerBound", "UpperBound"):
    simple(
        name,
        lambda d: dict(sorted_inputs=(x := np.sort(d(3, 11))), values=np.concatenate([d(3, 4), x[:, ::5]], 1)),
        lambda d: dict(sorted_inputs=d(2, 0), values=d(2, 3), out_type="int64"),
        lambda d: Bad(sorted_inputs=d(2, 1), values=d(3, 1)),
    )
simple(
    "Bucketize",
    lambda d: dict(input=d(4, 5), boundaries=[-1.0, 0.5, 2.0]),
    lambda d: Bad(input=d(2), boundaries=[1.0, 0.0]),
)
simple(
    "NthElement",
    lambda d: dict(input=d(3, 7), n=np.int32(2)),
    lambda d: dict(input=d(1, 7), n=np.int32(1), reverse=True),
    lambda d: Bad(input=d(3), n=np.int32(3)),
)
