"""How a candidate's metrics differ from a baseline's."""

import math

from lossd.comparison_display import signed
from lossd.display import number
from lossd.figures import axes
from lossd.figures.canvas import Canvas, share
from lossd.figures.figure import Figure
from lossd.models.comparison import Comparison, Difference

_ROW = 26
_VERDICTS = ("worse", "unclear", "better", None)
_STYLES = {"worse": "wrong", "better": "right", "unclear": "neutral", None: "hollow"}


def worst_first(comparison: Comparison) -> list[tuple[str, Difference]]:
    """By verdict, and then by the size of the change."""
    return sorted(
        comparison.metrics.items(),
        key=lambda item: (_VERDICTS.index(item[1].verdict), _gain(item[1], item[1].difference)),
    )


def differences(comparison: Comparison) -> Figure:
    """Each metric's change with its interval, as a share of the baseline's value."""
    title = "Change in each metric"
    rows = [
        (name, found) for name, found in worst_first(comparison) if found.difference is not None
    ]
    if not rows:
        return Figure(title, "No difference is defined.")
    ends = [abs(_gain(d, end)) for _, d in rows for end in (d.difference, d.low, d.high)]
    reach = min(axes.numbers([0, max(*ends, 0.01)]).high, 1)
    ticks = [(-reach, f"−{100 * reach:g}%"), (0.0, "0"), (reach, f"+{100 * reach:g}%")]
    scale, canvas, bottom = axes.Scale(-reach, reach, ticks), Canvas(), _ROW * len(rows) + 4
    canvas.line("50%", 0, "50%", bottom, "axis")
    for at, (name, found) in enumerate(rows):
        assert found.difference is not None
        y, style = (at + 0.5) * _ROW, _STYLES[found.verdict]
        point, low, high = (
            share(scale(_gain(found, end))) for end in (found.difference, found.low, found.high)
        )
        tip = f"{name}: {number(found.baseline)} → {number(found.candidate)}"
        with canvas.about(f"{tip}, {found.verdict or 'not tested'}"):
            canvas.line(0, y, "100%", y, "grid")
            canvas.text(name, -10, y, "name end")
            if found.low is not None:
                canvas.line(low, y, high, y, f"{style} interval")
            canvas.dot(point, y, 4.5, style)
            canvas.text(signed(found.difference), "100%", y, "end", dx=62)
    axes.horizontal(canvas, scale, bottom, "← worse · better →")
    caption = "As a share of the baseline's value, with its 95% interval."
    if reach == 1:
        caption += " The axis stops at 100%."
    verdicts = {found.verdict for _, found in rows}
    legend = [(_STYLES[each], each or "not tested") for each in _VERDICTS if each in verdicts]
    return Figure(title, caption, canvas, bottom + 44, margins="named", legend=legend)


def _gain(found: Difference, change: float | None) -> float:
    """From -1 (much worse) to 1."""
    if not change:
        return 0
    base = abs(found.baseline or 0)
    part = change / base if abs(change) < base else math.copysign(1, change)
    return part if found.higher_is_better else -part
