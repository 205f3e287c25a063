"""Draws, for each subject, the share of faults that were on the Node after a given time."""

import math

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 330, 56, 700, 40, 280
_LEAST_MS, _MOST_MS = 2, 2000
_COLOURS = "#767676", "#0072b2", "#009e73", "#d55e00"


def _x(milliseconds):
    share = math.log(milliseconds / _LEAST_MS) / math.log(_MOST_MS / _LEAST_MS)
    return round(_LEFT + min(max(share, 0), 1) * (_RIGHT - _LEFT), 1)


def _y(share):
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _text(x, y, words, anchor="middle", colour="#222"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _axes():
    for milliseconds in (2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000):
        yield f'<path d="M{_x(milliseconds)} {_TOP}V{_BOTTOM}" stroke="#e4e4e4"/>'
        yield _text(_x(milliseconds), _BOTTOM + 18, milliseconds)
    for share in (0, 0.25, 0.5, 0.75, 1):
        yield f'<path d="M{_LEFT} {_y(share)}H{_RIGHT}" stroke="#e4e4e4"/>'
        yield _text(_LEFT - 8, _y(share) + 4, f"{share:.0%}", "end")
    yield _text(_LEFT, _TOP - 16, "Share of faults that show on the Node", "start")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "milliseconds after the kernel line, log scale")


def svg(curves):
    parts = ['<rect width="100%" height="100%" fill="#fff"/>', *_axes()]
    for row, ((name, times), colour) in enumerate(zip(curves.items(), _COLOURS, strict=False)):
        steps = (f"H{_x(t)}V{_y(n / len(times))}" for n, t in enumerate(sorted(times), 1))
        path = f"M{_x(min(times))} {_BOTTOM}{''.join(steps)}"
        parts.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(_text(_x(45), _TOP + 36 + 18 * row, name, "start", colour))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
