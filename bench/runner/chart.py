"""The headline chart: one bar per row and card, on a logarithmic scale."""

import math
from xml.sax.saxutils import escape

from .figures_report import Standings, rows_of
from .results import Run
from .tables import geometric_mean, ratio_cell

WIDTH, LABELS, MARGIN, TOP, LINE, BAR = 820, 190, 50, 92, 24, 9
STYLES = {"mps": ("#1f77b4", "under MPS"), "shared": ("#e08a00", "on a shared card")}


def text(
    x: float, y: float, content: str, anchor: str = "start", size: int = 12
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}"'
    return f"<text {place}>{escape(content)}</text>"


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(run: Run) -> str:
    listed = rows_of(run, "fixed")
    ratios = {
        card: Standings(run, card).ratios(listed) for card in run.distinct("card")
    }
    powers = [
        math.log2(ratio) for column in ratios.values() for ratio in column if ratio
    ]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    bottom = TOP + LINE * len(listed)

    def x_of(power: float) -> float:
        return (
            LABELS
            + MARGIN
            + (WIDTH - LABELS - 2 * MARGIN) * (power - low) / (high - low)
        )

    title = "Speed-up of mpistage over the best CUDA-aware MPI or staging by hand"
    parts = [box(0, 0, WIDTH, bottom + 28, "white"), text(16, 26, title, size=16)]
    parts.append(text(16, 46, f"Two ranks on one {run.hardware}"))
    for power in range(low, high + 1):
        parts.append(
            box(x_of(power) - 0.5, TOP, 1, bottom - TOP, "#ddd" if power else "#333")
        )
        parts.append(text(x_of(power), bottom + 16, f"{2.0**power:g}x", "middle"))
    for place, row in enumerate(listed):
        parts.append(text(LABELS, TOP + LINE * place + 15, row.label, "end"))
    for series, (card, column) in enumerate(ratios.items()):
        colour, name = STYLES[card]
        mean = ratio_cell(geometric_mean(column))
        parts.append(box(16 + 330 * series, 62, 12, 12, colour))
        parts.append(text(34 + 330 * series, 72, f"{name}: geometric mean {mean}x"))
        for place, ratio in enumerate(column):
            y, end = (
                TOP + LINE * place + 2 + (BAR + 1) * series,
                x_of(math.log2(ratio or 1)),
            )
            parts.append(box(min(end, x_of(0)), y, abs(end - x_of(0)), BAR, colour))
            gap, anchor = (4, "start") if end >= x_of(0) else (-4, "end")
            parts.append(text(end + gap, y + 8, ratio_cell(ratio), anchor, size=9))
    frame = f'viewBox="0 0 {WIDTH} {bottom + 28}" font-family="sans-serif" fill="#222"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"]
    )
