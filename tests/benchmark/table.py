"""The Markdown table of medians and ratios."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

HEADER = ["Work", "contain-tests", "Beside", "Its figure", "Ratio"]


@dataclass
class Figure:
    unit: str
    of: Callable


MILLISECONDS = Figure("ms", lambda sample: sample.seconds * 1000)
CPU_TIME = Figure("ms", lambda sample: sample.cpu_seconds * 1000)
PEAK_MEMORY = Figure("MiB", lambda sample: sample.peak_mib)


def cell(series, figure):
    if series.failure:
        last_line = series.failure.strip().splitlines()[-1]
        return f"could not run: `{last_line.replace('|', ' ').replace('`', ' ').strip()[:120]}`"
    value = median(map(figure.of, series.samples))
    return f"{value:,.{1 if value < 100 else 0}f} {figure.unit}"


def ratio(ours, theirs, figure):
    """The median of each round's own ratio, so that a slow spell of the machine weighs on both sides."""
    if ours.failure or theirs.failure:
        return ""
    return f"{median(figure.of(a) / figure.of(b) for a, b in zip(ours.samples, theirs.samples, strict=True)):.2f}"


class Table:
    def __init__(self):
        self.lines, self.failures = [HEADER, ["---"] * len(HEADER)], {}

    def add(self, work, figure, ours, *others):
        """One line for each of the others, or one for ours alone."""
        beside = [[other.contender.name, cell(other, figure), ratio(ours, other, figure)] for other in others]
        self.lines += ([work, cell(ours, figure), *cells] for cells in beside or [["", "", ""]])
        failed = (one for one in (ours, *others) if one.failure and not one.contender.is_peer)
        self.failures |= {one.contender.name: one.failure for one in failed}

    def __str__(self):
        return "\n".join(f"| {' | '.join(line)} |" for line in self.lines)
