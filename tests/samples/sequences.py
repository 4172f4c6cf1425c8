import numpy as np

from samples import HOST_OPS, Bad, Departs, Rough, ints, samples

HOST_OPS.update("CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss CTCLossV2 IsotonicRegression".split())


@samples("CTCLoss", "CTCLossV2")
def ctc_loss(draw):
    logits = draw.rng.standard_normal((6, 3, 4)).astype(draw.dtype if draw.is_float else np.float32)
    given = dict(inputs=logits, labels_indices=np.array([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1]]))
    kind = Departs if draw.dtype == np.float64 else Rough  # the reference has only float32's precision
    labels = dict(labels_values=ints(1, 1, 2, 2, 2, 1))
    yield kind(sequence_length=ints(6, 3, 4), **given, **labels)
    yield kind(sequence_length=ints(6, 3, 4), ctc_merge_repeated=False, **given, **labels)
    yield kind(sequence_length=ints(6, 1, 4), preprocess_collapse_repeated=True, **given, **labels)
    yield kind(sequence_length=ints(2, 3, 4), ignore_longer_outputs_than_inputs=True, **given, **labels)
    yield Bad(sequence_length=ints(2, 3, 4), **given, **labels)
    yield Bad(sequence_length=ints(6, 3, 4), labels_values=ints(9, 1, 2, 2, 2, 1), **given)


@samples("CTCGreedyDecoder")
def greedy(draw):
    yield dict(inputs=draw(7, 3, 3), sequence_length=ints(7, 0, 4))
    yield dict(inputs=draw(7, 3, 3), sequence_length=ints(7, 2, 4), merge_repeated=True, blank_index=0)


@samples("IsotonicRegression")
def isotonic(draw):
    yield dict(input=draw(2, 3, 6), output_dtype=draw.dtype.name if draw.is_float else "float64")
