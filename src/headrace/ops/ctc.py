"""Connectionist temporal classification (Graves et al., 2006): the loss for sparse labels, and two decoders."""

import functools
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Fault
from headrace.core.registry import raw
from headrace.ops.activations import shifted_exponentials
from headrace.ops.declare import X, need_rank, need_shape, op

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


def _arrivals(emitted: X, states: X, blank: int, merge: bool) -> X:
    """For each time, the log-probability of arriving in each state, before what that state emits."""
    stay = np.where(merge | (states == blank), 0, -np.inf)
    skip = np.where((states[:, 2:] != blank) & ~(merge & (states[:, 2:] == states[:, :-2])), 0, -np.inf)
    arrived = np.full((len(emitted) + 1, *states.shape), -np.inf)
    arrived[0, :, :2] = 0
    for before, emission, after in zip(arrived, emitted, arrived[1:]):
        here = before + emission
        after[...] = here + stay
        after[:, 1:] = np.logaddexp(after[:, 1:], here[:, :-1])
        after[:, 2:] = np.logaddexp(after[:, 2:], here[:, :-2] + skip)
    return arrived[:-1]


def _loss(blank_is_last: bool, logits: X, indices: X, labels: X, lengths: X, **attrs: Any) -> Any:
    (frames, batch, classes), rows, running = logits.shape, indices[:, 0], _running(logits, lengths)
    blank = classes - 1 if blank_is_last else 0
    if (np.diff(rows, prepend=0, append=batch - 1) < 0).any():
        raise Fault(f"the labels' rows must be sorted and in [0, {batch})")
    if ((labels < 0) | (labels >= classes) | (labels == blank)).any():
        raise Fault(f"each label must be in [0, {classes}) and differ from the blank, {blank}")
    if attrs["preprocess_collapse_repeated"]:
        fresh = (np.diff(labels, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)
        rows, labels = rows[fresh], labels[fresh]
    counts = np.bincount(rows, minlength=batch)
    skipped = (counts > lengths) | (lengths == 0)
    if (counts > lengths).any() and not attrs["ignore_longer_outputs_than_inputs"]:
        raise Fault("a sequence has more labels than frames", "set ignore_longer_outputs_than_inputs to skip it")
    states = np.full((batch, 2 * counts.max(initial=0) + 1), blank)  # the labels, with blanks around each
    states[rows, 2 * _ranks_in_rows(rows) + 1] = labels
    time, row, place = np.ogrid[:frames, :batch, : states.shape[1]]
    log_probabilities = _log_probabilities(logits)
    emitted = np.where(running[..., None] & (place <= 2 * counts[row]), log_probabilities[time, row, states], -np.inf)
    mirror = (lengths[row] - 1 - time) % max(frames, 1), row, (2 * counts[row] - place) % states.shape[1]
    arrivals = functools.partial(_arrivals, blank=blank, merge=attrs["ctc_merge_repeated"])
    through = arrivals(emitted, states) + emitted + arrivals(emitted[mirror], states[mirror[1:]][0])[mirror]
    total = np.logaddexp.reduce(through[:1], (0, 2))
    gradient = np.exp(log_probabilities)
    np.subtract.at(gradient, (time, row, states), np.nan_to_num(np.exp(through - total[:, None])))
    return np.where(skipped, 0, -total), np.where((running & ~skipped)[..., None], gradient, 0)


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


def _likeliest_prefixes(log_probabilities: X, width: int) -> tuple[list[tuple[int, ...]], X]:
    """Prefix beam search. Each prefix has two log-probabilities: of its paths that end in a blank, and of the rest."""
    blank = log_probabilities.shape[1] - 1
    prefixes: list[tuple[int, ...]] = [()]
    closed, open_ended = np.zeros(1), np.full(1, -np.inf)
    for frame in log_probabilities:
        count, position = len(prefixes), {prefix: n for n, prefix in enumerate(prefixes)}
        last = np.array([prefix[-1] if prefix else blank for prefix in prefixes])
        parents = np.array([position.get(prefix[:-1], -1) if prefix else -1 for prefix in prefixes])
        total = np.logaddexp(closed, open_ended)
        longer = np.where(np.arange(blank) == last[:, None], closed[:, None], total[:, None]) + frame[:blank]
        open_ended, present = open_ended + frame[last], parents >= 0
        open_ended[present] = np.logaddexp(open_ended[present], longer[parents[present], last[present]])
        longer[parents[present], last[present]] = -np.inf
        closed = np.append(total + frame[blank], np.full(longer.size, -np.inf))
        open_ended = np.append(open_ended, longer)
        scores = np.append(np.logaddexp(closed[:count], open_ended[:count]), longer)
        best = np.argsort(-scores, kind="stable")[:width]
        best = best[(scores[best] > -np.inf) | (best < count)]
        prefixes = [
            prefixes[n] if n < count else (*prefixes[(n - count) // blank], (n - count) % blank) for n in best.tolist()
        ]
        closed, open_ended = closed[best], open_ended[best]
    return prefixes, np.logaddexp(closed, open_ended)


@_decoder("CTCBeamSearchDecoder", "top_paths*")
def _beam_search(logits: X, lengths: X, *, beam_width: int, top_paths: int, merge_repeated: bool = True) -> Any:
    running, log_probabilities = _running(logits, lengths), _log_probabilities(logits)
    found = [_likeliest_prefixes(log_probabilities[running[:, n], n], beam_width) for n in range(len(lengths))]
    if any(len(prefixes) < top_paths for prefixes, _ in found):
        raise Fault(f"a sequence has fewer than {top_paths} possible labellings")
    decoded = []
    for rank in range(top_paths):
        paths = [np.array(prefixes[rank], np.int64) for prefixes, _ in found]
        paths = [path[np.diff(path, prepend=-1) != 0] for path in paths] if merge_repeated else paths
        rows = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
        decoded.append(_sparse(rows, np.concatenate([rows[:0], *paths]), len(paths)))
    scores = np.reshape([scores[:top_paths] for _, scores in found], (len(found), top_paths))
    return *[part for parts in zip(*decoded) for part in parts], scores
