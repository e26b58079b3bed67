"""Runs a suite contained and not, and compares what its own runner counted."""

import re
import shutil
from collections import Counter

from harness import HOME, RUST

OUTCOMES = ("passed", "failed", "skipped")


def tally(text, lines, **synonyms):
    """Sums the "3 passed" and the like of the lines that match."""
    counts = Counter()
    for line in re.findall(lines, text, re.MULTILINE):
        for number, word in re.findall(r"(\d+) ([a-z]+)", line):
            counts[synonyms.get(word, word)] += int(number)
    return counts


def pytest_counts(text):
    return tally(text, r"^.*\d+ passed.* in [\d.]+s.*", error="failed", errors="failed", xfailed="skipped")


def jest_counts(text):
    return tally(text, r"^ *Tests:? .*")


def tap_counts(text):
    words = {"pass": "passed", "fail": "failed", "cancelled": "failed", "skipped": "skipped"}
    counts = Counter()
    for word, number in re.findall(r"^[#\u2139] (pass|fail|cancelled|skipped) +(\d+)$", text, re.MULTILINE):
        counts[words[word]] += int(number)
    return counts


def cargo_counts(text):
    return tally(text, r"^(?:test result:| +Summary) .*", ignored="skipped")


def go_counts(text):
    words = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
    return Counter(words[word] for word in re.findall(r"^ *--- (PASS|FAIL|SKIP): ", text, re.MULTILINE))


def printed(run):
    """The command's output, without colours and the mark that each contained line gets under Actions."""
    return re.sub(r"\x1b\[[\d;]*m|^\| ?", "", run.text, flags=re.MULTILINE)


def counted(run, parse):
    """(passed, failed, skipped)"""
    counts = parse(printed(run))
    return tuple(counts[outcome] for outcome in OUTCOMES)


def alarms(run):
    return [(found["rule"], found["subject"]) for found in run.report["findings"] if found["level"] != "notice"]


def quietly(run):
    assert (run.outcome, alarms(run)) == ((0, "passed"), []), run
    return run


def same_counts(job, command, parse, expected, contain=None):
    """The uncontained run goes first, and so warms the caches as an earlier step would."""
    bare = job.bare(command)
    assert (bare.code, counted(bare, parse)) == (0, expected), bare
    run = quietly((contain or job.contain)(command))
    assert counted(run, parse) == expected, run
    return run


def install_rustup(job, cargo_home=HOME / ".cargo", rustup_home=HOME / ".rustup"):
    """The real rustup, with a linked toolchain."""
    job.write(rustup_home / "settings.toml", 'version = "12"\ndefault_toolchain = "lab"\n')
    (rustup_home / "toolchains").mkdir()
    (rustup_home / "toolchains/lab").symlink_to(RUST)
    (cargo_home / "bin").mkdir(parents=True)
    shutil.copy(RUST / "rustup", cargo_home / "bin")
    for proxy in ("cargo", "rustc", "rustdoc"):
        (cargo_home / "bin" / proxy).symlink_to("rustup")
    job.env["PATH"] = f"{cargo_home}/bin:{job.env['PATH']}"
