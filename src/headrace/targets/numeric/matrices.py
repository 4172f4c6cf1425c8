"""Decompositions of many small real matrices, for which calling LAPACK costs more than the arithmetic."""

from headrace.targets.text.language import Doubles, Pointer, Words, real, sqrt

_SWEEPS, _STEPS = 30, 40


def _dot(a: Pointer, b: Pointer, size: int) -> float:
    total = 0.0
    for at in range(size):
        total += a[at] * b[at]
    return total


def _rotate(a: Pointer, b: Pointer, size: int, cosine: float, sine: float) -> None:
    for at in range(size):
        a[at], b[at] = cosine * a[at] - sine * b[at], sine * a[at] + cosine * b[at]


def _set_identity(x: Pointer, size: int) -> None:
    for at in range(size * size):
        x[at] = 0.0
    for at in range(size):
        x[at * size + at] = 1.0


def _orthogonalise(rows: Pointer, turns: Pointer, count: int, size: int, tolerance: float) -> bool:
    """One sweep of Hestenes's rotations. Tells whether it made any."""
    moved = False
    for i in range(count):
        for j in range(i + 1, count):
            a, b = rows + i * size, rows + j * size
            first, second, shared = _dot(a, a, size), _dot(b, b, size), _dot(a, b, size)
            if shared * shared > tolerance * first * second:
                half = (second - first) * 0.5
                root = sqrt(half * half + shared * shared)
                tangent = shared / (half - root if half < 0.0 else half + root)
                cosine, moved = 1.0 / sqrt(1.0 + tangent * tangent), True
                _rotate(a, b, size, cosine, cosine * tangent)
                _rotate(turns + i * count, turns + j * count, count, cosine, cosine * tangent)
    return moved


def singular_values(batch: Doubles, count: int, size: int, all_values: Doubles, all_turns: Doubles) -> int:
    """Makes each matrix of `count` rows orthonormal, such that it was turns.T @ diag(values) @ rows.

    The values fall. Gives 0 if a matrix is too near singular, or too large, for that.
    """
    for matrix in range(len(batch)):
        rows, values, turns = (
            batch + matrix * count * size,
            all_values + matrix * count,
            all_turns + matrix * count * count,
        )
        _set_identity(turns, count)
        for _ in range(_SWEEPS):
            if not _orthogonalise(rows, turns, count, size, 1e-18):
                break
        for i in range(count):
            values[i] = sqrt(_dot(rows + i * size, rows + i * size, size))
            for j in range(i):
                if values[i] > values[j]:
                    values[i], values[j] = values[j], values[i]
                    _rotate(rows + i * size, rows + j * size, size, 0.0, 1.0)
                    _rotate(turns + i * count, turns + j * count, count, 0.0, 1.0)
        if not values[0] * 1e-10 < values[count - 1]:
            return 0
        for i in range(count):
            for at in range(i * size, (i + 1) * size):
                rows[at] /= values[i]
    return 1


def _pivot_row(x: Pointer, size: int, k: int) -> int:
    best = k
    for i in range(k + 1, size):
        best = i if abs(x[i * size + k]) > abs(x[best * size + k]) else best
    return best


def _invert(x: Pointer, inverse: Pointer, size: int) -> None:
    """Gauss and Jordan's elimination with partial pivoting, which uses `x` up."""
    _set_identity(inverse, size)
    for k in range(size):
        best = _pivot_row(x, size, k)
        if best != k:
            _rotate(x + k * size, x + best * size, size, 0.0, 1.0)
            _rotate(inverse + k * size, inverse + best * size, size, 0.0, 1.0)
        scale = 1.0 / x[k * size + k]
        for at in range(k * size, (k + 1) * size):
            x[at], inverse[at] = x[at] * scale, inverse[at] * scale
        for i in range(size):
            factor = x[i * size + k]
            if i != k:
                for j in range(size):
                    x[i * size + j] -= factor * x[k * size + j]
                    inverse[i * size + j] -= factor * inverse[k * size + j]


def _square_root(root: Pointer, rest: Pointer, size: int) -> bool:
    """The product form of Denman and Beavers's iteration, in which `rest` tends to the identity."""
    cells = size * size
    inverse, work = rest + cells, rest + 2 * cells
    norm = sqrt(_dot(root, root, cells) / real(size))
    for at in range(cells):
        rest[at] = root[at] / norm
        root[at] /= sqrt(norm)
    for _ in range(_STEPS):
        for at in range(cells):
            work[at] = rest[at]
        _invert(work, inverse, size)
        if _dot(inverse, inverse, cells) > 1e12:
            return False
        distance = 0.0
        for i in range(size):
            for j in range(size):
                total, unit = root[i * size + j], 1.0 if i == j else 0.0
                for k in range(size):
                    total += root[i * size + k] * inverse[k * size + j]
                work[i * size + j] = total * 0.5
                distance += abs(rest[i * size + j] - unit)
                rest[i * size + j] = (rest[i * size + j] + inverse[i * size + j]) * 0.25 + unit * 0.5
        for at in range(cells):
            root[at] = work[at]
        if distance < 1e-4:  # which this last step has squared
            return True
    return False


def square_roots(batch: Doubles, size: int, work: Doubles) -> int:
    """Replaces each matrix by its principal root. `work` has room for three. Gives 0 if one does not converge."""
    for matrix in range(len(batch)):
        if not _square_root(batch + matrix * size * size, work, size):
            return 0
    return 1


def factor(batch: Doubles, size: int, orders: Words) -> None:
    """Replaces each matrix by both of its LU factors, with partial pivoting, and gives the orders of their rows."""
    for matrix in range(len(batch)):
        x, order = batch + matrix * size * size, orders + matrix * size
        for k in range(size):
            order[k] = k
        for k in range(size):
            best = _pivot_row(x, size, k)
            order[k], order[best] = order[best], order[k]
            for j in range(size):
                x[k * size + j], x[best * size + j] = x[best * size + j], x[k * size + j]
            for i in range(k + 1, size):
                x[i * size + k] /= x[k * size + k]
                for j in range(k + 1, size):
                    x[i * size + j] -= x[i * size + k] * x[k * size + j]


def substitute(batch: Doubles, size: int, all_sides: Doubles, columns: int, lower: bool) -> None:
    """Replaces the right-hand sides of each triangular matrix by the solutions."""
    for matrix in range(len(batch)):
        x, sides = batch + matrix * size * size, all_sides + matrix * size * columns
        for step in range(size):
            i = step if lower else size - 1 - step
            for j in range(columns):
                total = sides[i * columns + j]
                for k in range(0 if lower else i + 1, i if lower else size):
                    total -= x[i * size + k] * sides[k * columns + j]
                sides[i * columns + j] = total / x[i * size + i]
