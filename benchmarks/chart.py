"""Draws each group's geometric mean speed ratio as an SVG, from the JSON that `run.py --json` writes.

python benchmarks/chart.py tuned.json held-out.json -o docs/ratios.svg
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from xml.sax.saxutils import escape

WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 720, 140, 50, 52, 11, 8
# Middle tones on no background: a page's theme need not be the browser's, so an image cannot ask for it.
INK = "#767d86"
SERIES = {False: ("tuned workloads", "#2f7fe0"), True: ("held-out workloads", "#cf7a14")}


def mean_ratios(rows):
    """For each group, in the order of the rows, its mean by whether the workloads are held out."""
    ratios = {}
    for row in rows:
        ratios.setdefault(row["group"], {}).setdefault(row["held_out"], []).append(row["ratios"]["steady"])
    return {
        group: {held_out: statistics.geometric_mean(values) for held_out, values in sorted(sets.items())}
        for group, sets in ratios.items()
    }


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x, y, width, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def chart(means):
    """Bars that start at equal speed, on a logarithmic axis."""
    values = [1, *(value for sets in means.values() for value in sets.values())]
    low, high = math.floor(math.log2(min(values))), max(math.ceil(math.log2(max(values))), 1)
    series = sorted({held_out for sets in means.values() for held_out in sets})
    row_height = BAR * len(series) + GAP
    bottom = TOP + row_height * len(means)

    def place(ratio):
        return LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    title = "Times as fast as TensorFlow 2.21 (geometric means, logarithmic axis)"
    parts = [f"<title>{title}</title>", f'<g font-weight="bold" font-size="14">{text(LEFT, 16, title)}</g>']
    for position, held_out in enumerate(series):
        name, colour = SERIES[held_out]
        parts += [box(LEFT + 150 * position, 27, BAR, colour), text(LEFT + 150 * position + 16, 36, name)]
    for power in range(low, high + 1):
        x, opacity = place(2**power), 0.25 if power else 1
        parts.append(f'<path d="M{x:.1f} {TOP - GAP // 2}V{bottom}" stroke="{INK}" opacity="{opacity}"/>')
        parts.append(text(x, bottom + 15, f"{2**power:g}", "middle"))
    for position, (group, sets) in enumerate(means.items()):
        top = TOP + row_height * position
        parts.append(text(LEFT - 8, top + (row_height - GAP) / 2 + 4, group[0].upper() + group[1:], "end"))
        for held_out, ratio in sets.items():
            y, (start, end) = top + BAR * series.index(held_out), sorted([place(1), place(ratio)])
            parts.append(box(start, y, end - start, SERIES[held_out][1]))
            parts.append(f'<g font-size="11">{text(end + 4, y + BAR - 2, f"{ratio:.1f}")}</g>')
    size = f'width="{WIDTH}" height="{bottom + 22}" viewBox="0 0 {WIDTH} {bottom + 22}"'
    style = f'font-family="system-ui, sans-serif" font-size="12" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs/ratios.svg")
    args = parser.parse_args()
    rows = [row for path in args.results for row in json.loads(path.read_text())]
    args.output.write_text(chart(mean_ratios(rows)), encoding="utf-8")


if __name__ == "__main__":
    main()
