"""The README's chart: for each summary, a bar to the geometric mean and a dot for each case."""

from __future__ import annotations

import math
from html import escape
from statistics import geometric_mean

from bench.peers.groups import SUMMARIES
from bench.peers.results import Run

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 900, 400, 830, 64, 28
_WIN, _LOSS, _INK = "#7fb3e0", "#f0a58a", "#24292f"


def svg(run: Run) -> str:
    rows = [(each.title, run.ratios(each.group, each.way)) for each in SUMMARIES]
    rows = [(title, ratios) for title, ratios in rows if ratios]
    octaves = [math.log2(ratio) for _, ratios in rows for ratio in ratios.values()]
    low, high = math.floor(min([-1, *octaves])), math.ceil(max([1, *octaves]))
    bottom = _TOP + _ROW * len(rows)

    def x(ratio: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(ratio) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 48}" '
        f'font-family="sans-serif" font-size="13" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 24, "Speed as a multiple of the fastest peer's", 'font-size="16"'),
        _text(12, 44, "Bars are geometric means, and dots are cases."),
        _text(12, bottom + 38, run.setting, 'font-size="11"'),
    ]
    for ratio in (2.0**octave for octave in range(low, high + 1)):
        colour = _INK if ratio == 1 else "#d8dee4"
        parts.append(f'<path d="M{x(ratio)} {_TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(x(ratio), bottom + 16, f"{ratio:.3g}", 'text-anchor="middle"'))
    for index, (title, ratios) in enumerate(rows):
        y, mean = _TOP + _ROW * index + _ROW // 2, geometric_mean(ratios.values())
        colour = _WIN if mean >= 1 else _LOSS
        parts.append(_text(_LEFT - 12, y + 4, title, 'text-anchor="end"'))
        parts.append(f'<path d="M{x(1)} {y}H{x(mean)}" stroke="{colour}" stroke-width="18"/>')
        parts += [
            f'<circle cx="{x(ratio)}" cy="{y}" r="3" opacity="0.6">'
            f"<title>{escape(name)}: {ratio:.2f}</title></circle>"
            for name, ratio in ratios.items()
        ]
        parts.append(_text(_RIGHT + 20, y + 4, f"{mean:.2f}", 'font-weight="bold"'))
    return "\n".join([*parts, "</svg>\n"])


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(content)}</text>'
