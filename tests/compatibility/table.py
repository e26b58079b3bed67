"""Prints the table of each suite's latest result. With --write, puts it into the manual."""

import json
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from compatibility.catalog import SUITES

MANUAL = Path(__file__).parents[2] / "docs/guides/compatibility.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
# The median ratio of the suites that take this many seconds may be at most TARGET.
LONG, TARGET = 10, 1.03


@dataclass
class Result:
    """Only a suite that gave the same counts on both sides, and no warning, has one."""

    counts: tuple
    program: str
    seconds: dict | None

    @staticmethod
    def file(suite):
        return suite.folder / "result.json"

    def save(self, suite):
        self.file(suite).write_text(json.dumps([label(suite), asdict(self)]))

    @classmethod
    def load(cls, suite):
        if not cls.file(suite).exists():
            return None
        ran, fields = json.loads(cls.file(suite).read_text())
        return cls(**fields) if ran == label(suite) else None

    @property
    def uncontained(self):
        return median(self.seconds["uncontained"])

    @property
    def ratio(self):
        return median(self.seconds["contained"]) / self.uncontained


def label(suite):
    name = f"{suite.name} {suite.version}"
    options = f", with `{suite.options}`" if suite.options else ""
    command = suite.command.replace("|", "\\|")
    return [f"**{name}**" if suite.is_application else name, suite.language, f"`{command}`{options}"]


def render(results, is_timed):
    header = ["Suite", "Language", "Command", "Counts", *(["Uncontained", "Time over uncontained"] if is_timed else [])]
    rows = [header, ["---"] * len(header)]
    for suite, result in results.items():
        times = [f"{result.uncontained:.1f} s", f"{result.ratio:.2f}"] if is_timed else []
        rows.append([*label(suite), " / ".join(map(str, result.counts)), *times])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main(arguments):
    results = {suite: result for suite in SUITES if (result := Result.load(suite))}
    # The times of different builds do not belong in one table.
    is_timed = all(it.seconds for it in results.values()) and len({it.program for it in results.values()}) == 1
    text = render(results, is_timed)
    ratios = [it.ratio for it in results.values() if is_timed and it.uncontained >= LONG]
    if ratios:
        text += f"\nOver the {len(ratios)} suites that take {LONG} s or more, the median is {median(ratios):.3f}.\n"
    print(f"\n{text}")
    if "--write" in arguments:
        if missing := [suite.name for suite in SUITES if suite not in results]:
            sys.exit(f"the manual is unchanged, since these suites have no result: {', '.join(missing)}")
        manual, places = TABLE.subn(lambda _: f"\n{text}\n", MANUAL.read_text())
        assert places == 1, f"{MANUAL} lacks the comments around its table"
        MANUAL.write_text(manual)
    if ratios and median(ratios) > TARGET:
        sys.exit(f"the median is over {TARGET}")


if __name__ == "__main__":
    main(sys.argv[1:])
