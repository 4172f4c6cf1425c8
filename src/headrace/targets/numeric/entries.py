"""The entries of sparse tensors, whose indices are the rows of a matrix."""

from headrace.targets.text.language import Pointer, Words


def _shared_axes(a: Pointer, b: Pointer, rank: int) -> int:
    axis = 0
    while axis < rank and a[axis] == b[axis]:
        axis += 1
    return axis


def are_ordered(indices: Words, shape: Words) -> int:
    """Whether all are inside the shape, and each comes after the one before it."""
    rank = len(shape)
    for entry in range(len(indices)):
        index = indices + entry * rank
        for axis in range(rank):
            if not 0 <= index[axis] < shape[axis]:
                return 0
        if entry:
            axis = _shared_axes(index, index - rank, rank)
            if axis == rank or index[axis] < index[axis - rank]:
                return 0
    return 1


def split_rows(indices: Words, batch: Words, splits: Words) -> None:
    """Where each row starts once the entries are in order. `batch` lacks the last axis; `splits` starts as zeros."""
    for entry in range(len(indices)):
        row = 0
        for axis in range(len(batch)):
            row = row * batch[axis] + indices[entry * (len(batch) + 1) + axis]
        splits[row + 1] += 1
    for row in range(1, len(splits)):
        splits[row] += splits[row - 1]


def choose_members(members: Words, rank: int, order: Words, first_size: int, kept: int, indices: Words) -> int:
    """Combines two batches of sets, one after the other in `members`, whose last column says which member each is.

    Bit 1 of `kept` keeps those of the first set alone, bit 2 of the second alone, and bit 3 of both. Moves them to the
    start of `order`, which sorts the members, writes their `indices`, and gives their number.
    """
    count = owners = 0
    for at in range(len(order)):
        member, index = members + order[at] * rank, indices + count * rank
        owners |= 1 if order[at] < first_size else 2
        if at + 1 < len(order) and _shared_axes(member, members + order[at + 1] * rank, rank) == rank:
            continue
        if (kept >> owners) & 1:
            for axis in range(rank - 1):
                index[axis] = member[axis]
            same_set = count and _shared_axes(index, index - rank, rank - 1) == rank - 1
            index[rank - 1], order[count] = index[-1] + 1 if same_set else 0, order[at]
            count += 1
        owners = 0
    return count
