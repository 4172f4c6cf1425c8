"""Connectionist temporal classification (Graves et al., 2006): the loss for sparse labels, and two decoders."""

import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops import text_loops
from headrace.ops.activations import shifted_exponentials
from headrace.ops.declare import X, dimensions, need_rank, need_shape, op

_TYPES = frozenset({dtypes.float32, dtypes.float64})


def _batch_size(logits: X, lengths: X) -> Any:
    need_rank(logits, 3, "inputs")
    _, batch, classes = logits.shape or (None,) * 3
    if classes == 0:
        raise Fault(f"inputs {logits.shape} have no classes")
    return (need_shape(lengths, (batch,), "sequence_length") or ())[0]


def _running(logits: X, lengths: X) -> X:
    """Marks, as [time, batch], the frames that belong to each sequence."""
    if ((lengths < 0) | (lengths > len(logits))).any():
        raise Fault(f"each sequence_length must be in [0, {len(logits)}], but they are {lengths}")
    return np.arange(len(logits))[:, None] < lengths


def _log_probabilities(logits: X) -> X:
    shifted, _, total = shifted_exponentials(logits.astype(np.float64))
    return shifted - np.log(total)


def _ranks_in_rows(rows: X) -> X:
    """For sorted row numbers, each one's position among its equals."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)


# The loss


def _loss_shape(logits: X, indices: X, labels: X, lengths: X, **_: Any) -> Any:
    need_shape(labels, (need_shape(indices, (None, 2), "labels_indices") or ())[:1], "labels_values")
    return (_batch_size(logits, lengths),), logits.shape


def _loss(blank_is_last: bool, logits: X, indices: X, labels: X, lengths: X, **attrs: Any) -> Any:
    (frames, batch, classes), rows = logits.shape, indices[:, 0]
    blank = classes - 1 if blank_is_last else 0
    if len(rows) and (rows[0] < 0 or rows[-1] >= batch or (rows[1:] < rows[:-1]).any()):
        raise Fault(f"the labels' rows must be sorted and in [0, {batch})")
    if ((labels < 0) | (labels >= classes) | (labels == blank)).any():
        raise Fault(f"each label must be in [0, {classes}) and differ from the blank, {blank}")
    if attrs["preprocess_collapse_repeated"]:
        fresh = (np.diff(labels, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)
        rows, labels = rows[fresh], labels[fresh]
    counts, running = np.bincount(rows, minlength=batch), _running(logits, lengths)
    if (counts > lengths).any() and not attrs["ignore_longer_outputs_than_inputs"]:
        raise Fault("a sequence has more labels than frames", "set ignore_longer_outputs_than_inputs to skip it")
    states = np.full((batch, 2 * counts.max(initial=0) + 1), blank)  # the labels, with blanks around each
    states[rows, 2 * _ranks_in_rows(rows) + 1] = labels
    emitted = _log_probabilities(logits)
    used = np.where(counts > lengths, 0, lengths.astype(np.int64))
    width = states.shape[1]
    gradient, loss = np.exp(emitted), np.zeros(batch)
    gradient[~running | (used == 0)] = 0
    work, merge = np.empty((frames, width)), bool(attrs["ctc_merge_repeated"])
    text_loops.alignments.losses(emitted, classes, used, states, 2 * counts + 1, width, merge, work, gradient, loss)
    return loss, gradient


def _loss_gradient(node: Any, by_loss: X, by_gradient: X) -> Any:
    slope = raw.PreventGradient(node.outputs[1], message="only the CTC loss of dense labels has a second derivative")
    return (None if by_loss is None else raw.ExpandDims(by_loss, -1) * slope,)


for _name, _type in [("CTCLoss", "T"), ("CTCLossV2", "float32")]:
    _options: dict[str, Any] = {"T": _TYPES} if _type == "T" else {}
    op(
        _name,
        f"inputs: {_type}, labels_indices: int64, labels_values: int32, sequence_length: int32 -> "
        f"loss: {_type}, gradient: {_type}",
        _loss_shape,
        _loss_gradient,
        attrs={
            "preprocess_collapse_repeated": False,
            "ctc_merge_repeated": True,
            "ignore_longer_outputs_than_inputs": False,
        },
        host=True,
        partial=True,
        **_options,
    )(functools.partial(_loss, _name == "CTCLoss"))


# Decoders


def _sparse(rows: X, labels: X, batch: int) -> tuple[X, X, X]:
    columns = _ranks_in_rows(rows)
    return np.stack([rows, columns], 1), labels, np.array([batch, columns.max(initial=-1) + 1])


def _decoded_shape(logits: X, lengths: X, *, top_paths: int = 1, beam_width: int = 1, **_: Any) -> Any:
    if not 1 <= top_paths <= beam_width:
        raise Fault(f"top_paths must be in [1, beam_width = {beam_width}], not {top_paths}")
    return (
        *[(None, 2)] * top_paths,
        *[(None,)] * top_paths,
        *[(2,)] * top_paths,
        (_batch_size(logits, lengths), top_paths),
    )


def _decoder(name: str, count: str) -> Any:
    outputs = ", ".join(f"decoded_{part}: {count}int64" for part in ("indices", "values", "shape"))
    signature = f"inputs: T, sequence_length: int32 -> {outputs}, log_probability: T"
    return op(name, signature, _decoded_shape, T=_TYPES, host=True, partial=True)


@_decoder("CTCGreedyDecoder", "")
def _greedy(logits: X, lengths: X, *, merge_repeated: bool = False, blank_index: int = -1) -> Any:
    classes, running, best = logits.shape[2], _running(logits, lengths), logits.argmax(2)
    if not -classes <= blank_index < classes:
        raise Fault(f"blank_index {blank_index} is not one of {classes} classes")
    kept = running & (best != blank_index % classes) & ~(merge_repeated & (np.diff(best, axis=0, prepend=-1) == 0))
    return *_sparse(np.nonzero(kept.T)[0], best.T[kept.T], len(lengths)), -logits.max(2).sum(0, where=running)[:, None]


def _likeliest_prefixes(emitted: X, width: int, wanted: int) -> tuple[X, X]:
    """The best labellings of one sequence, in rows that start with as many -1 as they need; and their scores."""
    frames, classes = emitted.shape
    width = min(width, (frames + 1) * classes ** min(frames, 64))  # there are no more prefixes
    dimensions([width, frames + classes], "the beam over frames and classes")
    tree, heap = np.empty((width * frames + 1, 5), np.int64), np.empty(width * classes, np.int64)
    work = tree, heap, np.empty(width * classes), np.empty(2 * width, np.int64), np.empty(4 * width)
    paths, totals = np.full((wanted, frames), -1), np.empty(wanted)
    if text_loops.alignments.search(np.ascontiguousarray(emitted), classes, width, *work, paths, totals) < wanted:
        raise Fault(f"a sequence has fewer than {wanted} possible labellings")
    return paths, totals


@_decoder("CTCBeamSearchDecoder", "top_paths*")
def _beam_search(logits: X, lengths: X, *, beam_width: int, top_paths: int, merge_repeated: bool = True) -> Any:
    running, emitted, batch = _running(logits, lengths), _log_probabilities(logits), len(lengths)
    paths = np.full((top_paths, batch, len(logits)), -1)
    scores = np.empty((batch, top_paths))
    for n in range(batch):
        paths[:, n, : lengths[n]], scores[n] = _likeliest_prefixes(emitted[running[:, n], n], beam_width, top_paths)
    kept = paths >= 0
    if merge_repeated:
        kept[..., 1:] &= paths[..., 1:] != paths[..., :-1]
    decoded = [_sparse(chosen.nonzero()[0], labels[chosen], batch) for labels, chosen in zip(paths, kept)]
    return *[part for parts in zip(*decoded) for part in parts], scores
