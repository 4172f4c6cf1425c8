"""Fourier transforms in float32 by Stockham's algorithm, with one signal in each lane of a vector.

A complex number is two vectors. `roots` and `turns` are tables of complex64.
"""

from headrace.targets.text.language import (
    LANES,
    Floats,
    Pointer,
    Words,
    c,
    evens,
    f32,
    lanes,
    odds,
    splat,
    zip_high,
    zip_low,
)

Vector = float


def _weave(source: Pointer, step: int, target: Pointer, target_step: int, scale: Vector) -> None:
    """Interleaves the four quarters of 16 vectors. Doing that twice transposes them."""
    for at in range(4):
        first, second = lanes(source + at * step)[0], lanes(source + (at + 4) * step)[0]
        third, fourth = lanes(source + (at + 8) * step)[0], lanes(source + (at + 12) * step)[0]
        even, odd, place = zip_low(first, third), zip_low(second, fourth), target + 4 * at * target_step
        lanes(place)[0], lanes(place + target_step)[0] = zip_low(even, odd) * scale, zip_high(even, odd) * scale
        even, odd, place = zip_high(first, third), zip_high(second, fourth), place + 2 * target_step
        lanes(place)[0], lanes(place + target_step)[0] = zip_low(even, odd) * scale, zip_high(even, odd) * scale


def _transpose(source: Pointer, step: int, target: Pointer, target_step: int, scale: Vector, room: Pointer) -> None:
    _weave(source, step, room, LANES, splat(1.0))
    _weave(room, LANES, target, target_step, scale)


def _get(numbers: Pointer, at: int) -> tuple[Vector, Vector]:
    return numbers[2 * at], numbers[2 * at + 1]


def _entry(table: Floats, at: int) -> tuple[Vector, Vector]:
    return splat(table[2 * at]), splat(table[2 * at + 1])


def _put(numbers: Pointer, at: int, re: Vector, im: Vector) -> None:
    numbers[2 * at], numbers[2 * at + 1] = re, im


def _put_turned(numbers: Pointer, at: int, re: Vector, im: Vector, roots: Floats, power: int) -> None:
    cos, sin = _entry(roots, power)
    _put(numbers, at, re * cos - im * sin, re * sin + im * cos)


# A butterfly transforms the numbers of `x` that are `gap` apart. Result k goes to y[k * step], times root k * power.


def _butterfly_2(x: Pointer, gap: int, y: Pointer, step: int, roots: Floats, power: int) -> None:
    (re0, im0), (re1, im1) = _get(x, 0), _get(x, gap)
    _put(y, 0, re0 + re1, im0 + im1)
    _put_turned(y, step, re0 - re1, im0 - im1, roots, power)


def _butterfly_4(x: Pointer, gap: int, y: Pointer, step: int, roots: Floats, power: int, inverse: bool) -> None:
    (re0, im0), (re2, im2) = _get(x, 0), _get(x, 2 * gap)
    (re1, im1), (re3, im3) = _get(x, (1 + 2 * inverse) * gap), _get(x, (3 - 2 * inverse) * gap)
    even_re, even_im, odd_re, odd_im = re0 + re2, im0 + im2, re1 + re3, im1 + im3
    _put(y, 0, even_re + odd_re, even_im + odd_im)
    _put_turned(y, 2 * step, even_re - odd_re, even_im - odd_im, roots, 2 * power)
    even_re, even_im, odd_re, odd_im = re0 - re2, im0 - im2, im1 - im3, re3 - re1
    _put_turned(y, step, even_re + odd_re, even_im + odd_im, roots, power)
    _put_turned(y, 3 * step, even_re - odd_re, even_im - odd_im, roots, 3 * power)


def _butterfly_odd(x: Pointer, gap: int, y: Pointer, step: int, roots: Floats, power: int, radix: int) -> None:
    """Numbers j and radix - j share a cosine and a sine, so they are first replaced by their sum and difference."""
    half, size = radix + 1 >> 1, gap * radix
    total_re, total_im = _get(x, 0)
    for j in range(1, half):
        (re, im), (other_re, other_im) = _get(x, j * gap), _get(x, size - j * gap)
        _put(x, j * gap, re + other_re, im + other_im)
        _put(x, size - j * gap, re - other_re, im - other_im)
        total_re, total_im = total_re + (re + other_re), total_im + (im + other_im)
    _put(y, 0, total_re, total_im)
    for k in range(1, half):
        (even_re, even_im), odd_re, odd_im, angle = _get(x, 0), splat(0.0), splat(0.0), 0
        for at in range(gap, half * gap, gap):
            angle += k * gap
            angle -= size * (angle >= size)
            (cos, sin), (re, im), (other_re, other_im) = _entry(roots, angle), _get(x, at), _get(x, size - at)
            even_re, even_im = even_re + re * cos, even_im + im * cos
            odd_re, odd_im = odd_re - other_im * sin, odd_im + other_re * sin
        _put_turned(y, k * step, even_re + odd_re, even_im + odd_im, roots, k * power)
        _put_turned(y, (radix - k) * step, even_re - odd_re, even_im - odd_im, roots, (radix - k) * power)


def _complex_transform(x: Pointer, y: Pointer, size: int, radices: Words, roots: Floats, inverse: bool) -> Pointer:
    """Each pass writes over the other array. Gives the one that has the result."""
    step = 1
    for stage in range(len(radices)):
        radix = radices[stage]
        gap = size // radix
        for power in range(0, gap, step):
            for at in range(step):
                source, target = x + 2 * (power + at), y + 2 * (radix * power + at)
                if radix == 4:
                    _butterfly_4(source, gap, target, step, roots, power, inverse)
                elif radix == 2:
                    _butterfly_2(source, gap, target, step, roots, power)
                else:
                    _butterfly_odd(source, gap, target, step, roots, power, radix)
        x, y, step = y, x, step * radix
    return x


def _untangle(x: Pointer, size: int, turns: Floats) -> None:
    """Between a real signal's spectrum and that of its pairs of samples as complex numbers. It doubles them."""
    for k in range((size >> 1) + 1):
        (re, im), (other_re, other_im), (cos, sin) = _get(x, k), _get(x, size - k), _entry(turns, k)
        even_re, even_im, rest_re, rest_im = re + other_re, im - other_im, re - other_re, im + other_im
        odd_re, odd_im = rest_re * cos - rest_im * sin, rest_re * sin + rest_im * cos
        _put(x, size - k, even_re - odd_re, odd_im - even_im)
        _put(x, k, even_re + odd_re, even_im + odd_im)


def transform_rows(
    rows: Floats,
    pitch: int,
    size: int,
    radices: Words,
    roots: Floats,
    turns: Floats,
    inverse: bool,
    scale: Floats,
    room: Floats,
    results: Floats,
) -> None:
    """Transforms `size` complex numbers from each row; with `turns`, the signal is twice as many real ones.

    It runs without the GIL. There are LANES rows or more, and as many floats in each. `room` has 4 * size + 20 vectors.
    """
    thread, is_real = c.PyEval_SaveThread(), len(turns) > 0
    width, new_width = 2 * (size + (is_real and inverse)), 2 * (size + (is_real and not inverse))
    x = room + LANES * LANES
    y = x + 2 * (size + 1) * LANES
    for group in range(0, len(rows), LANES):
        first = min(group, len(rows) - LANES)  # like the last block of columns, the last group overlaps another
        for block in range(0, width, LANES):
            at = min(block, width - LANES)
            _transpose(rows + (first * pitch + at), pitch, x + at * LANES, LANES, splat(1.0), room)
        if is_real and inverse:
            lanes(x)[1] = lanes(x)[2 * size + 1] = splat(0.0)
            _untangle(lanes(x), size, turns)
        found = _complex_transform(lanes(x), lanes(y), size, radices, roots, inverse)
        if is_real and not inverse:
            _put(found, size, found[0], found[1])
            _untangle(found, size, turns)
        for block in range(0, new_width, LANES):
            at = min(block, new_width - LANES)
            _transpose(f32(found + at), LANES, results + (first * new_width + at), new_width, splat(scale[0]), room)
    c.PyEval_RestoreThread(thread)


def transform_columns(
    matrices: Floats,
    columns: int,
    size: int,
    radices: Words,
    roots: Floats,
    no_turns: Floats,
    inverse: bool,
    scale: Floats,
    room: Floats,
    results: Floats,
) -> None:
    """Like `transform_rows`, for complex matrices of `size` rows and LANES columns or more."""
    thread, x, factor = c.PyEval_SaveThread(), lanes(room), splat(scale[0])
    for matrix in range(len(matrices)):
        for group in range(0, columns, LANES):
            first = 2 * (matrix * size * columns + min(group, columns - LANES))
            for row in range(size):
                early, late = _get(lanes(matrices + (first + 2 * row * columns)), 0)
                _put(x, row, evens(early, late), odds(early, late))
            found = _complex_transform(x, x + 2 * (size + 1), size, radices, roots, inverse)
            for row in range(size):
                re, im = found[2 * row] * factor, found[2 * row + 1] * factor
                _put(lanes(results + (first + 2 * row * columns)), 0, zip_low(re, im), zip_high(re, im))
    c.PyEval_RestoreThread(thread)
