"""Small plots, which need no script. Marks stretch to the page's width, and text keeps its size."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup, escape

_COLOURS = "#4a76e8", "#d9822b", "#1f9d74", "#b45ccb"
_TOP, _BOTTOM, _HEIGHT = 10, 190, 236  # pixels; across, places are percentages
_MOST_TICKS = 5  # as many as a phone has room for

Points = Sequence[tuple[float, float]]


def bars(
    labelled: Mapping[str, float],
    value_format: str,
    margins: Sequence[float] | None = None,
    meanings: Mapping[str, str | None] | None = None,
) -> str:
    """Horizontal bars from zero, each with its value in `value_format`, and a whisker of ± its margin.

    A label that has a meaning follows it, as code.
    """
    values = np.array(list(labelled.values()))
    reach = np.nan_to_num(np.array(margins or [0] * len(values), float), posinf=0)
    low, high = min(0, *(values - reach)), max(1e-9, *(values + reach))

    def x(value: float) -> float:
        return 100 * (value - low) / (high - low)

    rows = []
    for (label, value), margin in zip(labelled.items(), reach, strict=True):
        meaning = (meanings or {}).get(label)
        name = f"{escape(meaning)} <code>{escape(label)}</code>" if meaning else escape(label)
        marks = (
            f'<rect x="{x(min(value, 0)):.2f}%" width="{abs(x(value) - x(0)):.2f}%" height="10" rx="2" '
            f'fill="{_COLOURS[int(value < 0)]}"/>'
        )
        if low < 0:
            marks += f'<line class="zero" x1="{x(0):.2f}%" x2="{x(0):.2f}%" y1="-2" y2="12"/>'
        if margin:
            ends = f'x1="{x(value - margin):.2f}%" x2="{x(value + margin):.2f}%"'
            marks += f'<line class="whisker" {ends} y1="5" y2="5"/>'
        rows.append(f"<div><span>{name}</span><span>{escape(value_format.format(value))}</span></div>")
        rows.append(f'<svg aria-hidden="true" height="10">{marks}</svg>')
    return Markup(f'<figure class="bars">{"".join(rows)}</figure>')


def lines(
    series: Mapping[str, Mapping[int, float]], x_title: str, band: Sequence[Mapping[int, float]] = ()
) -> str:
    """`band` is the lower and the upper edge of the first series' interval. With it, y starts at 0."""
    xs = sorted({x for points in series.values() for x in points})
    ys = [y for points in series.values() for y in points.values()]
    pad = max(0.002, 0.1 * (max(ys) - min(ys)))
    low, high = (0, np.ceil(max(ys) * 5) / 5) if band else (max(min(ys) - pad, 0), min(max(ys) + pad, 1))

    def x(value: float) -> float:
        return float(np.interp(value, [xs[0], max(xs[-1], xs[0] + 1)], [0, 100]))

    def y(value: float) -> float:
        return float(np.interp(value, [low, high], [_BOTTOM, _TOP]))

    def placed(points: Mapping[int, float]) -> Points:
        return [(x(a), y(b)) for a, b in points.items()]

    return _plot(
        {name: placed(points) for name, points in series.items()},
        x_title,
        {x(tick): str(tick) for tick in xs},
        {y(tick): f"{tick:.3f}" for tick in np.linspace(low, high, 5)},
        outline=[*placed(band[0]), *placed(band[1])[::-1]] if band else (),
        has_dots=True,
    )


def curves(series: Mapping[str, Points], x_title: str) -> str:
    """Shares up to 1 against a logarithmic axis."""
    xs, ys = np.array([point for points in series.values() for point in points]).T
    reach = np.log10([max(xs.min(), 1e-9) / 1.1, xs.max() * 1.1])
    lowest = min(np.floor(ys.min() * 10), 9) / 10

    def x(value: float) -> float:
        return float(np.interp(np.log10(max(value, 1e-9)), reach, [0, 100]))

    def y(value: float) -> float:
        return float(np.interp(value, [lowest, 1], [_BOTTOM, _TOP]))

    steps = (1, 2, 5) if reach[1] - reach[0] > 1.2 else (1, 1.5, 2, 3, 5, 7)
    ticks = [step * 10.0**power for power in range(-3, 10) for step in steps]
    return _plot(
        {name: [(x(a), y(b)) for a, b in points] for name, points in series.items()},
        x_title,
        {x(tick): f"{tick:,.10g}" for tick in ticks if reach[0] <= np.log10(tick) <= reach[1]},
        {y(tick): f"{tick:.2f}" for tick in np.linspace(lowest, 1, 6)},
        always_named=True,
    )


def _plot(
    series: Mapping[str, Points],
    x_title: str,
    x_ticks: Mapping[float, str],
    y_ticks: Mapping[float, str],
    *,
    outline: Points = (),
    has_dots: bool = False,
    always_named: bool = False,
) -> Markup:
    """Safe to put in a page, since it holds only numbers and escaped text."""
    marks = [_text(50, _HEIGHT - 6, x_title)]
    for y, label in y_ticks.items():
        marks.append(f'<line x2="100%" y1="{y:.1f}" y2="{y:.1f}"/>')
        marks.append(f'<text x="-8" y="{y + 4:.1f}" text-anchor="end">{escape(label)}</text>')
    step = (len(x_ticks) - 1) // _MOST_TICKS + 1 if x_ticks else 1
    marks += [_text(x, _BOTTOM + 20, label) for x, label in list(x_ticks.items())[::step]]
    shapes = [f'<polygon points="{_path(outline)}" fill="{_COLOURS[0]}" opacity="0.18"/>'] if outline else []
    legend = []
    for at, (name, points) in enumerate(series.items()):
        colour = _COLOURS[at % len(_COLOURS)]
        pen = f'stroke="{colour}" stroke-dasharray="{"6 4" if at >= len(_COLOURS) else "none"}"'
        shapes.append(f'<polyline points="{_path(points)}" {pen}/>')
        marks += [
            f'<circle cx="{x:.2f}%" cy="{y:.1f}" r="2.5" fill="{colour}"/>' for x, y in points if has_dots
        ]
        legend.append(
            f'<span><svg height="8"><polyline points="0,4 24,4" {pen}/></svg> {escape(name)}</span>'
        )
    stretched = f'<svg viewBox="0 0 100 {_HEIGHT}" preserveAspectRatio="none">{"".join(shapes)}</svg>'
    caption = f"<figcaption>{''.join(legend)}</figcaption>" if always_named or len(series) > 1 else ""
    drawing = f'<svg role="img" height="{_HEIGHT}">{"".join(marks)}{stretched}</svg>'
    return Markup(f'<figure><div class="lines">{drawing}</div>{caption}</figure>')


def _path(points: Points) -> str:
    return " ".join(f"{x:.2f},{y:.1f}" for x, y in points)


def _text(x: float, y: float, content: str) -> str:
    return f'<text x="{x:.2f}%" y="{y:.1f}" text-anchor="middle">{escape(content)}</text>'
