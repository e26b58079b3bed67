"""One function for each row of scripts/benchmark, which names this file; the plain lab leaves it out."""

import json
import os
import re
import shutil
import subprocess
from functools import partial

import pytest

from benchmark import peers, public_suites, workloads
from benchmark.measure import Contender, contained, in_turn, on_one_core
from benchmark.table import CPU_TIME, MILLISECONDS, PEAK_MEMORY, Figure, Table
from compatibility.catalog import FLASK
from harness import PUBLIC, SECRET, WEB_MODULES, bank
from harness.databases import Postgres
from harness.microvm import MICROVM

LOOPBACK = "127.0.0.1"
NODES = {"hooked": "node", "without it": "/usr/bin/node"}


@pytest.fixture(scope="module")
def whole_table():
    table = Table()
    yield table
    print(f"\n\n{table}")


@pytest.fixture
def table(whole_table):
    yield whole_table
    failures, whole_table.failures = whole_table.failures, {}
    if failures:
        pytest.fail("\n".join(f"{name}: {failure}" for name, failure in failures.items()), pytrace=False)


def printed(unit, pattern):
    return Figure(unit, lambda sample: float(re.search(pattern, sample.text)[1]))


def report_of(sample):
    return json.loads((sample.out / "report.json").read_text())


def test_start(job, table):
    contenders = [contained(["true"], root=True), peers.bubblewrap(["true"], job.workspace)]
    table.add("Start to exit, as root", MILLISECONDS, *in_turn(job, contenders, 31))


def test_unprivileged(job, table):
    routes = [contained(["true"], "--elevate", route, name=route) for route in ("sudo", "never")]
    sudo, rootless, *others = in_turn(job, [*routes, peers.srt(["true"]), peers.podman(["true"])], 11)
    table.add("Start to exit, through sudo", MILLISECONDS, sudo, *others)
    table.add("Start to exit, rootless", MILLISECONDS, rootless, *others)


def starting_in(folder, **how):
    return contained(["true"], root=True, cwd=folder, env={"GITHUB_WORKSPACE": folder}, **how)


def test_size(job, table):
    for work, counts in (("90,000 of them dependencies", (10_000, 90_000)), ("all committed", (100_000, 0))):
        folder = workloads.large_workspace(job, *counts)
        find = Contender("`find` with a stat of each", ["find", ".", "-size", "+1G"], root=True, cwd=folder)
        table.add(f"Start to exit, 100,000 files, {work}", MILLISECONDS, *in_turn(job, [starting_in(folder), find], 15))

    def in_home(count):
        return contained(["true"], name=f"{count:,} files", root=True, env={"HOME": workloads.large_home(count)})

    series = in_turn(job, [in_home(100_000), in_home(1000)], 15)
    table.add("Start to exit, 100,000 files in `HOME`", MILLISECONDS, *series)


def test_sweep(job, table):
    megabytes = 1000
    rate = Figure("MB/s", lambda sample: megabytes / sample.seconds)
    for kind in ("binary data", "a log", "JSON"):
        folder = workloads.untracked_files(job, kind, megabytes)
        table.add(f"Sweeping 1 GB of {kind}", rate, *in_turn(job, [starting_in(folder)], 5))
        table.add(f"Sweeping 1 GB of {kind}: memory", PEAK_MEMORY, *in_turn(job, [starting_in(folder)], 1, weigh=True))
        shutil.rmtree(folder)


def time_suite(job, table, work, suite, *options, rounds=(41, 11)):
    command = public_suites.prepare(job, suite)
    contenders = [contained(command, *options), Contender("uncontained", command)]
    by_clock, by_cpu = in_turn(job, contenders, rounds[0]), on_one_core(job, contenders, rounds[1])
    table.add(work, MILLISECONDS, *by_clock)
    table.add(f"{work}: CPU time", CPU_TIME, *by_cpu)
    public_suites.check_counts(suite, by_clock + by_cpu)


def test_flask(job, table):
    time_suite(job, table, "flask's suite", FLASK)


def test_jest(job, table):
    time_suite(job, table, "css-to-react-native's suite, with jest", public_suites.JEST)


@pytest.mark.parametrize("runner", public_suites.UNHOOKED)
def test_hooks(job, table, runner):
    suite, unhooked = public_suites.UNHOOKED[runner]
    public_suites.prepare(job, suite)
    scripts = {"hooked": suite.command, "without it": unhooked}
    series = on_one_core(job, [contained(["bash", "-c", script], name=name) for name, script in scripts.items()], 3)
    table.add(f"The hook for {runner}, on {suite.name}: CPU time", CPU_TIME, *series)
    public_suites.check_counts(suite, series)
    assert [bool(report_of(one.samples[0])["tests"]) for one in series] == [True, False]


def test_playwright(job, table):
    (job.workspace / "node_modules").symlink_to(WEB_MODULES)
    for name, text in workloads.PLAYWRIGHT.items():
        job.write(name, text)
    command = ["node_modules/.bin/playwright", "test", "--workers=1"]
    contenders = [contained([node, *command], name=name) for name, node in NODES.items()]
    series = on_one_core(job, contenders, 3)
    table.add("The hook for Playwright Test, on 8 tests of a form: CPU time", CPU_TIME, *series)
    assert [bool(report_of(one.samples[0])["tests"]) for one in series] == [True, False]


def through_each_relay(client, port):
    """`client` makes the command that calls a host."""
    command = client(LOOPBACK)
    others = [peers.pasta(command, port), peers.slirp4netns(client(peers.SLIRP_HOST))]
    return [contained(command), Contender("direct", command), *others]


def test_relay(job, table):
    workloads.server(job)
    series = in_turn(job, through_each_relay(partial(workloads.relay_client, job), workloads.PORT), 7)
    table.add("Throughput from a server on the runner", printed("MiB/s", r"([\d.]+) MiB/s"), *series)
    table.add("Connect, send, close", printed("µs", r"MiB/s ([\d.]+) us"), *series)


def test_pgbench(job, table):
    server = Postgres()

    def pgbench(*options):
        return lambda host: [
            server.programs / "pgbench",
            *options,
            f"host={host} port={server.port} user=postgres sslmode=disable gssencmode=disable",
        ]

    subprocess.run(pgbench("--initialize")(LOOPBACK), check=True, capture_output=True)
    series = in_turn(job, through_each_relay(pgbench("--select-only", "--no-vacuum", "--time=1"), server.port), 7)
    table.add("`pgbench -S`, one client", printed("a second", r"tps = ([\d.]+)"), *series)


def test_http(job, far, table):
    api, rate = "https://api.bank.example", printed("a second", r"Requests/sec: +([\d.]+)")
    far.names["api.bank.example"] = bank.ADDRESS
    options = ["--allow-http", f"GET {api}/v1/**", "--inject-secret", "PAYMENTS_API_KEY=api.bank.example"]
    with bank.serving("/dev/null"):
        with peers.mitmproxy(job, api) as proxy:
            others = [Contender(*it) for it in [("mitmproxy", workloads.wrk(proxy)), ("direct", workloads.wrk(api))]]
            series = in_turn(job, [contained(workloads.wrk(api), *options), *others], 5)
        assert not any(re.search("Non-2xx|Socket errors", sample.text) for one in series for sample in one.samples)
        table.add("HTTPS requests, with a rule and a key", rate, *series)
        download = ["sh", "-c", f"test $(curl -sS {api}/v1/mebibytes/1024 | wc -c) = {1 << 30}"]
        weighed = in_turn(job, [contained(download, *options)], 3, weigh=True)
        table.add("A download of 1 GiB, with a rule and a key: memory", PEAK_MEMORY, *weighed)
        recording = workloads.recording(job, api, 10_000)
        replay = [f"--server-replay={recording}", "--set=server_replay_reuse=true", "--set=connection_strategy=lazy"]
        with peers.mitmproxy(job, api, *replay) as proxy:
            ours = contained(workloads.replay_client(job, api), "--recordings", recording.parent)
            series = in_turn(job, [ours, Contender("mitmproxy", workloads.replay_client(job, proxy))], 5)
        table.add("A replayed request, with 10,000 recorded", printed("µs", r"([\d.]+) us"), *series)


def test_output(job, table):
    def piped(contender, reader):
        contender.command = ["bash", "-o", "pipefail", "-c", f'"$@" | {reader}', "piped", *contender.command]
        return contender

    # Among the dependencies, where the sweep leaves its secrets in it.
    command = ["cat", workloads.long_output(job, 200).rename(job.write("node_modules/output.log", ""))]
    ours = partial(contained, command, "--output", "1GiB")
    contenders = [piped(ours(), "cat >/dev/null"), piped(Contender("`cat` through a pipe", command), "cat >/dev/null")]
    table.add("200 MB of output", MILLISECONDS, *in_turn(job, contenders, 9))
    [check] = in_turn(job, [piped(ours(), f"grep -Fc -e {SECRET} -e '##[' -e 'key is ***'")], 1)
    masked = command[1].read_bytes().count(SECRET.encode())
    assert [sample.text for sample in check.samples] == [f"{masked}\n"], "the output was not redacted and neutralised"


def test_memory(job, table):
    contender = contained(public_suites.prepare(job, FLASK))
    table.add("Supervisor's peak memory, flask's suite", PEAK_MEMORY, *in_turn(job, [contender], 3, weigh=True))


def tenfold(job, table, things, count, command, code=0):
    """Returns the runs of ten times the count."""
    contenders = [contained(command(size), name=f"{size:,}", code=code) for size in (10 * count, count)]
    series = in_turn(job, contenders, 5, weigh=True)
    table.add(f"{10 * count:,} {things}: time", MILLISECONDS, *series)
    table.add(f"{10 * count:,} {things}: supervisor's memory", PEAK_MEMORY, *series)
    return series[0].samples


def test_connections(job, table):
    workloads.server(job)
    tenfold(job, table, "connections, one by one", 1000, partial(workloads.connections_one_by_one, job))
    tenfold(job, table, "connections, open at once", 500, partial(workloads.connections_at_once, job))


def test_findings(job, table):
    for sample in tenfold(job, table, "findings", 1000, partial(workloads.denied_connections, job, PUBLIC), 123):
        report = report_of(sample)
        assert sum(entry["count"] for entry in report["findings"] + report["omitted"]) == 10_000


def test_report(job, table):
    for sample in tenfold(job, table, "tests in a JUnit report", 20_000, partial(workloads.junit_report, job), 1):
        assert sum(report_of(sample)["tests"].values()) == 200_000


def test_microvm(job, table):
    """Emulated, since the lab's user has no KVM on most machines."""
    microvm = contained(["true"], *MICROVM, "--allow-emulation", name="microvm")
    default, booted = in_turn(job, [contained(["true"], name="namespaces"), microvm], 3)
    how = "emulated" if "was emulated" in json.dumps(report_of(booted.samples[0])) else "KVM"
    table.add(f"Start to exit, `--backend microvm`, {how}", MILLISECONDS, booted, default)


def test_backends(job, table):
    def on_each(command):
        env = peers.runtime_folder()
        return [
            contained(command, "--backend", name, name=name, env=env) for name in ("namespaces", "gvisor", "podman")
        ]

    default, *others = in_turn(job, on_each(["true"]), 7)
    for other in others:
        table.add(f"Start to exit, `--backend {other.contender.name}`", MILLISECONDS, other, default)
    command = public_suites.prepare(job, FLASK)
    bare, *backends = in_turn(job, [Contender("uncontained", command), *on_each(command)], 5)
    for backend in backends:
        table.add(f"flask's suite, `--backend {backend.contender.name}`", MILLISECONDS, backend, bare)
    public_suites.check_counts(FLASK, [bare, *backends])


def test_landlock(job, table):
    time_suite(job, table, "flask's suite, `--backend landlock`", FLASK, "--backend", "landlock", rounds=(11, 3))


def test_copy(job, table):
    """Both print the time at their start, and again when the copy is ready."""
    public_suites.prepare(job, FLASK)
    for folder, name in ((FLASK.venv, ".venv"), (public_suites.JEST.source / "node_modules", "node_modules")):
        shutil.copytree(folder, job.workspace / name, symlinks=True)
    count, now = sum(len(files) for *_, files in os.walk(job.workspace)), "date +@%s.%N"
    ours = contained(now.split(), "--backend", "landlock")
    ours.command = ["sh", "-ec", f'{now}; exec "$@"', "sh", *ours.command]
    plain = Contender("`cp -a`", ["sh", "-ec", f'{now}; cp -a . "$0"; {now}; rm -rf "$0"', job.temp / "copy"])

    def until_ready(sample):
        start, ready = map(float, re.findall(r"^@([\d.]+)$", sample.text, re.M))
        return (ready - start) * 1000

    series = in_turn(job, [ours, plain], 15)
    table.add(f"Until the command starts, `--backend landlock`, {count:,} files", Figure("ms", until_ready), *series)
    plain.name += " and `rm -r`"
    table.add("The same, start to exit", MILLISECONDS, *series)
