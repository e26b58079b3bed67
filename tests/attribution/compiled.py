"""Checks for the hooks of compiled languages."""

import re
from collections import Counter

OWN, CHILD, SHARED = "203.0.113.1", "203.0.113.2", "203.0.113.3"
TESTS, ROUNDS = 50, 10

JARS = [
    f"/usr/share/java/{jar}.jar"
    for jar in [
        *(f"junit-jupiter-{part}" for part in ("api", "engine", "params")),
        *(f"junit-platform-{part}" for part in ("commons", "console", "engine", "launcher", "reporting")),
        *("opentest4j", "opentest4j-reporting-events", "opentest4j-reporting-schema", "picocli", "apiguardian-api"),
        *("junit4", "hamcrest", "junit-vintage-engine", "univocity-parsers"),
    ]
]
CLASSPATH = ":".join(["classes", *JARS])
QUICK = "-XX:TieredStopAtLevel=1"
CONSOLE = ["java", QUICK, "-cp", CLASSPATH, "org.junit.platform.console.ConsoleLauncher"]
CORE = ["java", QUICK, "-cp", CLASSPATH, "org.junit.runner.JUnitCore"]


def line_of(source, text):
    (number,) = (number for number, line in enumerate(source.splitlines(), 1) if text in line)
    return number


def places(run):
    findings = run.findings("egress-denied") + run.findings("dns-denied")
    return {found["subject"]: (found["test"], found["line"]) for found in findings}


def prints_the_same(job, command, varying):
    """Returns the contained run, and what the command prints with no sandbox. `varying` matches what is left out."""
    merged = ["sh", "-c", '"$@" 2>&1; echo "status $?"', "sh", *command]
    control, run = job.bare(merged), job.contain(merged)
    after_our_first_line = run.stdout.split("\n", 1)[1]
    assert re.sub(varying, "", after_our_first_line).startswith(re.sub(varying, "", control.stdout)), (control, run)
    return run, control.stdout


def check_parallel(run, source):
    """Test N connects to port N of OWN and to port 1 of SHARED in each round, and two children to port N of CHILD."""
    assert run.report["tests"] == {"passed": TESTS, "failed": 0, "skipped": 0}, run
    named, seen, shared = Counter(), Counter(), Counter()
    for event in run.events("connect"):
        host, port = event["target"].split(":")
        seen[host] += 1
        if event.get("test"):
            number = int(re.search(r"\d+$", event["test"])[0])
            assert host == SHARED or number == int(port), event
            has_line = event["line"] == line_of(source, f"// {host} {number}.")
            assert has_line or f"{number}(" in source.splitlines()[event["line"] - 1], event
            named[host] += has_line
            shared[number] += host == SHARED
    print("named:", dict(named), "of", dict(seen))
    # On a busy machine a packet is sent again, and logged again.
    assert max(shared.values()) <= ROUNDS + seen[SHARED] - TESTS * ROUNDS
    for host, count in {OWN: TESTS * ROUNDS, SHARED: TESTS * ROUNDS, CHILD: TESTS * 2}.items():
        assert seen[host] >= count and named[host] >= 0.9 * count
