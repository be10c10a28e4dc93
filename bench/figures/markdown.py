"""Numbers and tables in Markdown."""

from collections.abc import Iterable, Sequence

from figures.ratios import Ratio


def number(value: float | None) -> str:
    """Three significant digits, or more for a large number."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):.3g}"


def target(ratio: Ratio, value: float | None) -> str:
    if ratio.target is None:
        return ""
    is_missed = value is not None and not ratio.meets_target(value)
    return f"at {'most' if ratio.is_cost else 'least'} {ratio.target:g}{', **missed**' if is_missed else ''}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in [header, *rows])
    return "\n".join([first, "|" + "---|" * len(header), *rest])
