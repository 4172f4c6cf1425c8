"""Ops that are made of other ops. Those that take handles are in conformance/programs/raw_ops.py."""

import numpy as np

from samples import Departs, Rough, ints, samples

SHAPE = np.array([3, 4])
AT, OTHER = np.array([[0, 1], [0, 3], [2, 0], [2, 1], [2, 2]]), np.array([[0, 0], [0, 3], [2, 2]])


def sparse(prefix, values, indices=AT, shape="shape"):
    return {f"{prefix}indices": indices, f"{prefix}values": values, f"{prefix}{shape}": SHAPE}


@samples("SparseAdd")
def _(draw):
    if draw.dtype.kind in "fi" and draw.dtype.itemsize > 2:
        both = sparse("a_", draw(5)) | sparse("b_", draw(3), OTHER)
        yield both | {"thresh": draw.array(0)}
        yield Rough(both, thresh=draw.array(2))


@samples("SparseSparseMaximum", "SparseSparseMinimum")
def _(draw):
    yield sparse("a_", draw(5)) | sparse("b_", draw(3), OTHER)


@samples("SparseAddGrad")
def _(draw):
    kept = np.array([[0, 0], [0, 1], [2, 0], [2, 1], [2, 2]])
    yield {"backprop_val_grad": draw(5), "a_indices": AT, "b_indices": OTHER, "sum_indices": kept}


@samples("SparseTensorDenseAdd")
def _(draw):
    yield sparse("a_", draw(5)) | {"b": draw(3, 4)}


@samples("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def _(draw):
    for shape in (3, 4), (4,), (3, 1):
        yield sparse("sp_", draw(5)) | {"dense": draw(*shape)}


@samples("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def _(draw):
    for axes, keep in (ints(1), False), (ints(-2), True), (ints(0, 1), False):
        yield sparse("input_", draw(5)) | {"reduction_axes": axes, "keep_dims": keep}


@samples("SparseSoftmax")
def _(draw):
    yield sparse("sp_", draw(5))


@samples(*[f"SparseSegment{kind}Grad{version}" for kind in ("Sum", "Mean", "SqrtN") for version in ("", "V2")])
def _(draw):
    count = {"dense_output_dim0" if draw.op_name.endswith("V2") else "output_dim0": np.int32(6)}
    yield {"grad": draw(3, 2), "indices": ints(4, 0, 4, 1, 2), "segment_ids": ints(0, 0, 0, 2, 2), **count}


@samples("SparseConcat")
def _(draw):
    for axis in 0, -1:
        yield {"indices": [AT, OTHER], "values": [draw(5), draw(3)], "shapes": [SHAPE, SHAPE], "concat_dim": axis}


@samples("SparseSlice")
def _(draw):
    yield sparse("", draw(5)) | {"start": np.array([0, 1]), "size": np.array([5, 2])}


@samples("SparseSliceGrad")
def _(draw):
    kept = np.array([[0, 0], [2, 0], [2, 1]])
    yield {"backprop_val_grad": draw(3), "input_indices": AT, "input_start": np.array([0, 1]), "output_indices": kept}


@samples("SparseSplit")
def _(draw):
    yield sparse("", draw(5)) | {"split_dim": np.int64(1), "num_split": 3}


@samples("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def _(draw):
    yield {"reverse_index_map": np.array([0, 3, 2]), "grad_values": draw(5)}


@samples("RaggedFillEmptyRows")
def _(draw):
    yield {"value_rowids": np.array([0, 2, 2]), "values": draw(3), "nrows": np.int64(4), "default_value": draw()}


@samples("DenseToDenseSetOperation", "DenseToSparseSetOperation")
def _(draw):
    for kind in "a-b", "union":
        other = sparse("set2_", draw(5)) if "Sparse" in draw.op_name else {"set2": draw(3, 2)}
        yield {"set1": draw(3, 4), "set_operation": kind, **other}


@samples("SetSize")
def _(draw):
    yield sparse("set_", draw(5))


@samples("DenseCountSparseOutput", "SparseCountSparseOutput", "RaggedCountSparseOutput")
def _(draw):
    values = draw.array([1, 1, 4, 0, 4])
    given = {
        "D": {"values": values},
        "S": sparse("", values, shape="dense_shape"),
        "R": {"splits": np.array([0, 2, 2, 5]), "values": values},
    }[draw.op_name[0]]
    yield given | {"weights": np.arange(1.0, 6), "binary_output": False, "minlength": 7}
    yield given | {"weights": ints(), "binary_output": True, "maxlength": 3}


@samples("AccumulateNV2")
def _(draw):
    yield {"inputs": [draw(2, 3), draw(2, 3)], "shape": [2, 3]}


@samples("ParallelConcat")
def _(draw):
    yield Departs(values=[draw(1, 3), draw(1, 3)], shape=[2, 3])  # the reference runs it only in a graph


@samples("Empty")
def _(draw):
    yield {"shape": ints(2, 3), "dtype": draw.dtype, "init": True}


@samples("CheckNumericsV2")
def _(draw):
    yield {"tensor": draw(3), "message": "checked"}


@samples("DebugGradientIdentity", "ToBool")
def _(draw):
    if draw.dtype.name in ("float32", "int32", "bool"):
        yield from ({"input": x} for x in (draw(), draw(2), draw(0), np.zeros((), draw.dtype)))


@samples("Reverse")
def _(draw):
    yield {"tensor": draw(2, 3, 2), "dims": np.array([True, False, True])}


@samples("TopK", "ApproxTopK")
def _(draw):
    yield Departs(input=draw(2, 5), k=2)  # the reference no longer runs the one, and the other only under XLA


@samples("InTopK")
def _(draw):
    yield {"predictions": draw.rng.random((3, 5), np.float32), "targets": draw.array([0, 4, 2]), "k": 2}


@samples("ConcatOffset")
def _(draw):
    yield {"concat_dim": np.int32(-1), "shape": [ints(2, 3), ints(2, 1), ints(2, 4)]}


@samples("DataFormatDimMap")
def _(draw):
    yield {"x": draw.array([0, 1, -1, 2])}
    yield {"x": draw.array([1, 4]), "src_format": "NCDHW", "dst_format": "NDHWC"}


@samples("DataFormatVecPermute")
def _(draw):
    yield {"x": draw(4)}
    yield {"x": draw(4, 2), "src_format": "NCHW", "dst_format": "HWNC"}


@samples("BatchMatMul")
def _(draw):
    yield {"x": draw(2, 3, 4), "y": draw(2, 5, 4), "adj_y": True}


@samples("BatchMatMulV3")
def _(draw):
    yield {"x": draw(2, 3, 4), "y": draw(4, 2), "Tout": np.int32 if draw.dtype.kind in "iu" else draw.dtype}


@samples("SparseMatMul")
def _(draw):
    yield {"a": draw(4, 3), "b": draw(4, 2), "transpose_a": True, "a_is_sparse": True}


@samples("InplaceAdd", "InplaceSub", "InplaceUpdate")
def _(draw):
    yield {"x": draw(4, 2), "i": ints(3, 0), "v": draw(2, 2)}


@samples("ScatterNdNonAliasingAdd")
def _(draw):
    yield {"input": draw(3, 4), "indices": OTHER, "updates": draw(3)}


@samples("TensorStridedSliceUpdate")
def _(draw):
    bounds = {"begin": ints(1, 0), "end": ints(2, 0), "strides": ints(1, 2), "end_mask": 2, "shrink_axis_mask": 1}
    yield {"input": draw(3, 4), "value": draw(2), **bounds}


@samples("SegmentSumV2", "SegmentProdV2", "SegmentMaxV2", "SegmentMinV2")
def _(draw):
    yield {"data": draw(4, 2), "segment_ids": ints(0, 0, 1, 1), "num_segments": np.int32(2)}


@samples("Conv")
def _(draw):
    if draw.is_float:
        yield {"input": draw(2, 7, 3, 4), "filter": draw(3, 2, 4, 2), "strides": [1, 2, 1, 1], "padding": "SAME"}
        yield Departs(
            input=draw(2, 7, 4), filter=draw(3, 4, 2), strides=[1, 2, 1], padding="SAME"
        )  # it has no 1-D form
        window = {"strides": [1] * 4, "padding": "VALID", "dilations": [1, 2, 1, 1], "groups": 2}
        yield Departs(input=draw(2, 5, 4, 4), filter=draw(2, 2, 2, 4), **window)  # which the reference refuses


@samples("Conv2DBackpropInputV2", "Conv2DBackpropFilterV2")
def _(draw):
    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    yield {"input": draw(2, 4, 4, 3), "filter": draw(2, 2, 3, 2), "out_backprop": draw(2, 2, 2, 2), **window}


@samples("FusedPadConv2D", "FusedResizeAndPadConv2D")
def _(draw):
    size = {"size": ints(5, 6)} if "Resize" in draw.op_name else {}
    window = {
        "paddings": ints([0, 0], [1, 1], [2, 0], [0, 0]),
        "mode": "REFLECT",
        "strides": [1] * 4,
        "padding": "VALID",
    }
    if draw.dtype == np.float32:
        yield {"input": draw(1, 4, 4, 2), "filter": draw(3, 3, 2, 2), **window, **size}


@samples("NonMaxSuppression", "NonMaxSuppressionV2")
def _(draw):
    boxes = np.float32([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [2, 2, 3, 3]])
    threshold = np.float32(0.5) if draw.op_name.endswith("V2") else 0.5
    yield {"boxes": boxes, "scores": np.float32([1, 3, 2]), "max_output_size": np.int32(3), "iou_threshold": threshold}


@samples("DrawBoundingBoxes")
def _(draw):
    yield {"images": draw(1, 8, 8, 3), "boxes": np.float32([[[0.1, 0.2, 0.8, 0.9], [0, 0, 0.5, 0.5]]])}


@samples("QuantizeAndDequantizeV3")
def _(draw):
    if draw.dtype.itemsize > 2:
        yield Rough(input=draw(6), input_min=draw.array(-2), input_max=draw.array(2), num_bits=np.int32(4))


@samples("QuantizeAndDequantize")
def _(draw):
    yield Departs(input=draw(6), num_bits=4)  # the reference no longer runs it


@samples("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def _(draw):
    if draw.dtype == np.float32:
        steps = {"x": draw(2, 3)} if "Cell" in draw.op_name else {"x": draw(4, 2, 3), "seq_len_max": np.int64(4)}
        given = {"cs_prev": draw(2, 2), "h_prev": draw(2, 2), "w": draw(5, 8) / 3, "b": draw(8), **steps}
        given |= {name: draw(2) for name in ("wci", "wcf", "wco")}
        yield given
        yield given | {"use_peephole": True, "cell_clip": 0.5}


@samples("GRUBlockCell")
def _(draw):
    weights = {"w_ru": draw(5, 4) / 3, "w_c": draw(5, 2) / 3, "b_ru": draw(4), "b_c": draw(2)}
    yield {"x": draw(2, 3), "h_prev": draw(2, 2), **weights}


@samples("CudnnRNNV3")
def _(draw):
    for mode, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1}.items() if draw.dtype.itemsize > 2 else ():
        given = {
            "input": draw(4, 2, 3),
            "input_h": draw(1, 2, 2),
            "input_c": draw(1, 2, 2),
            "params": draw(14 * gates) / 3,
        }
        yield Departs(**given, sequence_lengths=np.int32([4, 2]), rnn_mode=mode)  # the reference runs it on GPUs alone


@samples("XlaDynamicSlice")
def _(draw):
    given = {"input": draw(4, 5), "start_indices": np.int32([3, 1]), "size_indices": np.int32([2, 3])}
    yield Departs(**given)  # the reference runs it under XLA alone


@samples("AudioSpectrogram")
def _(draw):
    sound = draw.rng.standard_normal((50, 2), np.float32)
    yield {"input": sound, "window_size": 12, "stride": 5}
    yield {"input": sound, "window_size": 16, "stride": 20, "magnitude_squared": True}


@samples("Mfcc")
def _(draw):
    yield {"spectrogram": draw.rng.random((1, 3, 257), np.float32), "sample_rate": np.int32(16000)}
    counts = {"filterbank_channel_count": 10, "dct_coefficient_count": 4, "lower_frequency_limit": 300.0}
    yield {"spectrogram": draw.rng.random((2, 1, 65), np.float32), "sample_rate": np.int32(8000), **counts}


@samples("FFTND", "IFFTND", "RFFTND", "IRFFTND")
def _(draw):
    wide = {"RFFTND": {"Tcomplex": np.complex128}, "IRFFTND": {"Treal": np.float64}}.get(draw.op_name, {})
    x = draw(2, 3, 3 if draw.op_name == "IRFFTND" else 4)
    yield {"input": x, "fft_length": ints(3, 4), "axes": ints(1, 2), **(wide if x.real.itemsize == 8 else {})}
