"""tf.nn: connectionist temporal classification."""

import functools
import math
from typing import Any

from headrace.api import creation, indexing, shaping
from headrace.api.arithmetic import cast
from headrace.api.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.function.loops import while_loop
from headrace.ops import ctc  # noqa: F401

_NEVER = math.log(1e-307)  # finite, so that labels which do not fit their frames give a large loss and no NaN


def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: Any = None,
    name: str | None = None,
) -> Any:
    """The negative log-probability of each label sequence, summed over its alignments with the frames."""
    given = convert_to_tensor(logits)
    logits = cast(given, dtypes.float32) if given.dtype in dtypes.HALVES else given
    logits = logits if logits_time_major else raw.Transpose(logits, [1, 0, 2])
    classes, lengths = creation.shape(logits)[2], cast(logit_length, dtypes.int32)
    blank = cast(0 if blank_index is None else blank_index, dtypes.int32)
    blank = raw.SelectV2(blank < 0, blank + classes, blank)
    if not isinstance(labels, SparseTensor):
        labels, counts = cast(labels, dtypes.int32), cast(label_length, dtypes.int32)
        return cast(_dense_loss(labels, logits, counts, lengths, blank), given.dtype)
    if blank_index is None:
        raise ValueError("Sparse labels need a blank_index")
    values = cast(labels.values, dtypes.int32)
    blank_last = shaping.concat([logits[:, :, :blank], logits[:, :, blank + 1 :], logits[:, :, blank, None]], 2)
    values = raw.SelectV2(values < blank, values, values - 1)
    return cast(raw.CTCLoss(blank_last, labels.indices, values, lengths, name=name)[0], given.dtype)


def _later(x: Any, steps: int, fill: Any) -> Any:
    """Each row moved to the right."""
    return shaping.pad(x, [[0, 0], [steps, 0]], constant_values=fill)[:, :-steps]


def _log_of_sum(terms: list[Any]) -> Any:
    largest = raw.StopGradient(functools.reduce(raw.Maximum, terms))
    return largest + raw.Log(raw.AddN([raw.Exp(term - largest) for term in terms]))


def _dense_loss(labels: Any, logits: Any, counts: Any, lengths: Any, blank: Any) -> Any:
    """The forward recursion, over states that are the labels with a blank around each."""
    batch, width = shaping.unstack(creation.shape(labels), 2)
    place = raw.Range(0, 2 * width + 1, 1)
    states = indexing.gather(shaping.pad(labels, [[0, 0], [0, 1]]), place // 2, axis=1)
    states = raw.SelectV2(raw.Equal(place % 2, 1) & (place < 2 * counts[:, None]), states, blank)
    may_skip = raw.NotEqual(states, _later(states, 2, blank))
    by_class = raw.Transpose(raw.LogSoftmax(logits), [1, 2, 0])
    emitted = raw.Transpose(indexing.gather(by_class, states, batch_dims=1), [2, 0, 1])

    def advance(time: Any, paths: Any) -> Any:
        ways = [paths, _later(paths, 1, -math.inf), raw.SelectV2(may_skip, _later(paths, 2, -math.inf), -math.inf)]
        moved = raw.SelectV2(time < lengths[:, None], _log_of_sum(ways) + raw.GatherV2(emitted, time, 0), paths)
        return time + 1, shaping.ensure_shape(moved, paths.shape)

    start = raw.SelectV2(place > 0, creation.fill([batch, 1], convert_to_tensor(_NEVER, logits.dtype)), 0)
    last_time = raw.Minimum(raw.Max(lengths, 0), creation.shape(logits)[0])
    _, paths = while_loop(lambda time, _: time < last_time, advance, (0, start))
    ends = [indexing.gather(ways, 2 * counts, batch_dims=1) for ways in (paths, _later(paths, 1, -math.inf))]
    return -_log_of_sum(ends)


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Any]:
    """The likeliest class of each frame, without blanks; and the negated sum of those logits."""
    *parts, scores = raw.CTCGreedyDecoder(
        inputs, sequence_length, merge_repeated=merge_repeated, blank_index=blank_index
    )
    return [SparseTensor(*parts)], scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Any]:
    """The likeliest label sequences and their log-probabilities. The last class is the blank."""
    *parts, scores = raw.CTCBeamSearchDecoder(
        inputs, sequence_length, beam_width=beam_width, top_paths=top_paths, merge_repeated=False
    )
    return [SparseTensor(*parts[rank::top_paths]) for rank in range(top_paths)], scores


def _packed(labels: Any, kept: Any, width: Any) -> Any:
    """The kept labels of each row, followed by zeros."""
    batch = creation.shape(labels)[0]
    places = raw.Range(0, batch, 1)[:, None] * width + raw.Cumsum(cast(kept, dtypes.int32), 1, exclusive=True)
    return raw.Reshape(raw.UnsortedSegmentSum(labels, raw.SelectV2(kept, places, -1), batch * width), [batch, width])


def collapse_repeated(labels: Any, seq_length: Any, name: str | None = None) -> tuple[Any, Any]:
    """Each row with runs of one label merged, and the new lengths."""
    labels, lengths = convert_to_tensor(labels), convert_to_tensor(seq_length)
    place = raw.Range(0, creation.shape(labels)[1], 1)
    kept = (raw.NotEqual(labels, _later(labels, 1, 0)) | (place < 1)) & (place < cast(lengths, dtypes.int32)[:, None])
    counts = raw.Sum(cast(kept, dtypes.int32), 1)
    return _packed(labels, kept, raw.Maximum(raw.Max(counts, 0), 0)), cast(counts, lengths.dtype)


def ctc_unique_labels(labels: Any, name: str | None = None) -> list[Any]:
    """The different labels of each row, followed by zeros, and each label's position among them."""
    labels = convert_to_tensor(labels)
    width = creation.shape(labels)[1]
    firsts = raw.ArgMax(raw.Equal(labels[:, :, None], labels[:, None]), 2, output_type=dtypes.int32)
    kept = raw.Equal(firsts, raw.Range(0, width, 1))
    ranks = raw.Cumsum(cast(kept, dtypes.int32), 1, exclusive=True)
    return [_packed(cast(labels, dtypes.int64), kept, width), indexing.gather(ranks, firsts, batch_dims=1)]
