"""Loops over the bytes of images: bilinear resizing, in the op's own order of operations, and PNG's filters."""

from headrace.targets.text.language import Bytes, Floats, Halves, Pointer, c, call, i64, real, single

GROUP = 4  # pixels that the row kernel makes at once
MOST_CHANNELS = 16
SPARE = 64  # items that the row kernel may read past the last pixel or fraction that it needs
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_LOW_BITS = 0x7F7F7F7F7F7F7F7F


def row_kernel(name: str, channels: int) -> str:
    """LLVM IR that makes one row from two. It reads each pixel together with the one to its right.

    Its two factors are the lower row's share, and a scale for the result.
    """
    pair, count = max(8, 1 << (2 * channels - 1).bit_length()), GROUP * channels
    lanes = 1 << (count - 1).bit_length()
    floats, lines = f"<{lanes} x float>", []

    def shuffle(result: str, kind: str, a: str, b: str, order: list[int]) -> None:
        mask = ", ".join(f"i32 {at}" for at in order)
        lines.append(f"%{result} = shufflevector {kind} {a}, {kind} {b}, <{len(order)} x i32> <{mask}>")

    def blend(result: str, low: str, high: str, fraction: str) -> None:
        lines.append(f"%{result}.rise = fsub {floats} %{high}, %{low}")
        lines.append(f"%{result}.part = fmul {floats} %{result}.rise, %{fraction}")
        lines.append(f"%{result} = fadd {floats} %{low}, %{result}.part")

    for at in range(GROUP):
        lines.append(f"%place{at} = getelementptr i32, ptr %places, i64 {at}")
        lines.append(f"%narrow{at} = load i32, ptr %place{at}")
        lines.append(f"%offset{at} = zext i32 %narrow{at} to i64")
    lines.append(f"%across = load {floats}, ptr %weights, align 4")
    for row in "top", "bottom":
        for at in range(GROUP):
            lines.append(f"%{row}.at{at} = getelementptr i8, ptr %{row}, i64 %offset{at}")
            lines.append(f"%{row}{at} = load <{pair} x i8>, ptr %{row}.at{at}, align 1")
        for at in 0, 2:
            shuffle(f"{row}.two{at}", f"<{pair} x i8>", f"%{row}{at}", f"%{row}{at + 1}", list(range(2 * pair)))
        for side in 0, 1:
            order = [lane % count // channels * pair + side * channels + lane % channels for lane in range(lanes)]
            shuffle(f"{row}.bytes{side}", f"<{2 * pair} x i8>", f"%{row}.two0", f"%{row}.two2", order)
            lines.append(f"%{row}.wide{side} = zext <{lanes} x i8> %{row}.bytes{side} to <{lanes} x i32>")
            lines.append(f"%{row}.side{side} = sitofp <{lanes} x i32> %{row}.wide{side} to {floats}")
        blend(f"{row}.blended", f"{row}.side0", f"{row}.side1", "across")
    blend("blended", "top.blended", "bottom.blended", "down")
    lines.append(f"%scaled = fmul {floats} %blended, %scale")
    shuffle("result", floats, "%scaled", "poison", list(range(count)))
    body = "\n".join(lines)
    return f"""
define i64 @{name}(ptr %top, ptr %bottom, ptr %factors, ptr %offsets, ptr %fractions, ptr %out, i64 %width) nounwind {{
entry:
%both = load <2 x float>, ptr %factors, align 4
%down = shufflevector <2 x float> %both, <2 x float> poison, <{lanes} x i32> zeroinitializer
%scale = shufflevector <2 x float> %both, <2 x float> poison, <{lanes} x i32> <{", ".join(["i32 1"] * lanes)}>
%last = sub i64 %width, {GROUP}
br label %group
group:
%x = phi i64 [0, %entry], [%next, %group]
%places = getelementptr i32, ptr %offsets, i64 %x
%first = mul i64 %x, {channels}
%weights = getelementptr float, ptr %fractions, i64 %first
%target = getelementptr float, ptr %out, i64 %first
{body}
store <{count} x float> %result, ptr %target, align 4
%onward = add i64 %x, {GROUP}
%next = call i64 @llvm.smin.i64(i64 %onward, i64 %last)
%more = icmp slt i64 %x, %last
br i1 %more, label %group, label %done
done:
ret i64 0
}}"""


def _source(at: int, low: int, extent: int, size: int, aligned: bool, centred: bool) -> tuple[int, float]:
    """The first of the two pixels that an output blends, which is `low` or a later one, and the second's share."""
    ends, half = aligned and size > 1, 0.5 * real(centred)
    step = single(single(real(extent - ends)) / single(real(size - ends)))
    position = single(single(single(single(real(at)) + half) * step) - half)
    while low < extent - 2 and real(low + 1) <= position:
        low += 1
    return low, min(max(position - real(low), 0.0), 1.0)


def resize(
    images: Bytes,
    tail: Bytes,
    height: int,
    width: int,
    channels: int,
    aligned: bool,
    centred: bool,
    kernel: int,
    factors: Floats,
    offsets: Halves,
    fractions: Floats,
    new_height: int,
    results: Floats,
) -> None:
    """Runs without the GIL. Height and width are 2 or more, and there are GROUP offsets or more.

    `tail` holds the last rows again, with SPARE bytes after them, and stands for those too near the end of `images`.
    """
    thread = c.PyEval_SaveThread()
    low, new_width, pitch = 0, len(offsets), width * channels
    for x in range(new_width):
        low, share = _source(x, low, width, new_width, aligned, centred)
        offsets[x] = low * channels
        for channel in range(channels):
            fractions[x * channels + channel] = share
    tail_start = len(images) * height * pitch - (len(tail) - SPARE)
    for image in range(len(images)):
        low = 0
        for y in range(new_height):
            low, share = _source(y, low, height, new_height, aligned, centred)
            start = (image * height + low) * pitch
            top = images + start if start < tail_start else tail + (start - tail_start)
            bottom, target = top + pitch, results + (image * new_height + y) * new_width * channels
            factors[0] = share
            call(kernel, bottom if share == 1.0 else top, bottom, factors, offsets, fractions, target, new_width)
    c.PyEval_RestoreThread(thread)


def _paeth(left: int, above: int, corner: int) -> int:
    """Whichever is nearest to `left + above - corner`, the earliest of equals; chosen without a branch."""
    across, down = above - corner, left - corner
    from_left, from_above, from_corner = max(across, -across), max(down, -down), max(across + down, -across - down)
    return min(from_left << 10 | left, min(from_above << 10 | 256 | above, from_corner << 10 | 512 | corner)) & 255


def _unfilter_row(kind: int, given: Pointer, above: Pointer, size: int, step: int, row: Pointer) -> None:
    if kind == _UP:
        for at in range(0, size - 7, 8):
            a, b = i64(given + at)[0], i64(above + at)[0]
            i64(row + at)[0] = (a & _LOW_BITS) + (b & _LOW_BITS) ^ (a ^ b) & (_LOW_BITS ^ -1)
        for at in range(size & -8, size):
            row[at] = given[at] + above[at]
        return
    for at in range(size if kind == _NONE else step):
        row[at] = given[at] + (above[at] if kind == _PAETH else above[at] >> 1 if kind == _AVERAGE else 0)
    if kind == _SUB:
        for at in range(step, size):
            row[at] = given[at] + row[at - step]
    elif kind == _AVERAGE:
        for at in range(step, size):
            row[at] = given[at] + (row[at - step] + above[at] >> 1)
    elif kind == _PAETH:
        for at in range(step, size):
            row[at] = given[at] + _paeth(row[at - step], above[at], above[at - step])


def unfilter(filtered: Bytes, zeros: Bytes, channels: int, results: Bytes) -> bool:
    """PNG's rows, each a filter's number and as many bytes as there are `zeros`. Returns False at an unknown filter."""
    thread, size, is_known = c.PyEval_SaveThread(), len(zeros), 1
    for y in range(len(filtered)):
        given, row = filtered + y * (size + 1), results + y * size
        is_known &= given[0] <= _PAETH
        _unfilter_row(given[0], given + 1, row - size if y else zeros + 0, size, channels, row)
    c.PyEval_RestoreThread(thread)
    return is_known != 0
