"""Each cap holds for the whole process tree, and is named with its value."""

import os
import re
import time
from pathlib import Path

import pytest

from harness import SLOWDOWN, processes

MIB = 1 << 20
WITH_CGROUPS = pytest.mark.routes("root", "sudo", "delegated")
SLEEP = "sleep 8642"
SPIN = "timeout 600 sh -c 'while :; do :; done'"
# dd holds one block, and waits with it for a reader.
HOLD_48_MIB = f"dd if=/dev/zero bs=48M count=1 status=none | {SLEEP}"

# Bar the timeout, no one process passes the cap.
GREEDY = {
    "timeout": ("1s", f"setsid {SLEEP} &"),
    "cpu-time": ("1s", "for n in $(seq 300); do timeout 0.2 sh -c 'while :; do :; done'; done;"),
    "processes": ("32", f"for n in 1 2 3 4; do (for m in $(seq 24); do {SLEEP} & done; wait) & done;"),
    "disk": ("32MiB", "for file in big /tmp/big ~/big; do head -c 12M /dev/zero > $file & done;"),
    "output": ("1MiB", "yes out | head -c 600K & yes err | head -c 600K >&2 &"),
}


def assert_limited(run, cap, value):
    value = value.replace("MiB", " MiB")
    assert (run.outcome, run.subjects("limit-hit")) == ((124, "limited"), [cap]), run
    assert [(event["limit"], event["value"]) for event in run.events("limit")] == [(cap, value)]
    assert f"{cap} cap of {value}" in run.text
    assert run.report["controls"][cap] == "enforced"
    assert run.seconds < 15 * SLOWDOWN
    assert not processes(SLEEP)


@pytest.mark.parametrize("cap", GREEDY)
@pytest.mark.every_backend
def test_a_cap_ends_the_run_and_is_named(route, cap):
    value, script = GREEDY[cap]
    assert_limited(route.contain(["sh", "-c", f"{script} {SLEEP}"], f"--{cap}", value), cap, value)
    assert route.service.groups_of_runs() == []


@WITH_CGROUPS
@pytest.mark.every_backend
def test_the_memory_cap_ends_the_run_and_is_named(route):
    run = route.contain(["sh", "-c", f"for n in 1 2 3 4; do {HOLD_48_MIB} & done; wait"], "--memory", "128MiB")
    assert_limited(run, "memory", "128MiB")


@pytest.mark.routes("rootless")
def test_without_a_cgroup_the_process_cap_counts_although_the_command_ends_at_once(route):
    run = route.contain(["sh", "-c", f"for n in $(seq 99); do {SLEEP} & done"], "--processes", "4")
    assert_limited(run, "processes", "4")


@pytest.mark.routes("sudo")
@pytest.mark.parametrize(
    ("cap", "value", "script"),
    [
        ("memory", "32MiB", "dd if=/dev/zero of=/dev/null bs=128M count=1"),
        ("processes", "4", "sh -c 'sleep 1 & sleep 1 & sleep 1 & sleep 1 & wait'"),
        ("disk", "1MiB", "head -c 2M /dev/zero > big"),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_cap_counts_although_the_command_passes_at_once(route, cap, value, script):
    assert_limited(route.contain(["sh", "-c", f"{script}; exit 0"], f"--{cap}", value), cap, value)


@pytest.mark.every_backend
def test_a_run_within_every_cap_passes(route):
    caps = {"timeout": "5m", "cpu-time": "1m", "processes": "32", "disk": "32MiB", "output": "1MiB", "cpus": "1"}
    caps |= {"memory": "128MiB"} if route.has_cgroups else {}
    script = "head -c 16M /dev/zero > big; for n in $(seq 20); do sleep 0.2 & done; wait"
    run = route.contain(["sh", "-c", script], *(f"--{cap}={value}" for cap, value in caps.items()))
    assert (run.outcome, run.report["findings"]) == ((0, "passed"), [])
    assert {run.report["controls"][cap] for cap in caps} == {"enforced"}


@pytest.mark.routes("sudo")
def test_a_file_larger_than_the_memory_cap_can_be_written_and_read(route):
    script = "head -c 160M /dev/zero > /tmp/big && cat /tmp/big | wc -c"
    run = route.contain(["sh", "-c", script], "--memory", "64MiB")
    assert run.outcome == (0, "passed"), run
    assert str(160 * MIB) in run.stdout
    assert run.report["usage"]["peak_memory_bytes"] < 48 * MIB


@pytest.mark.routes("sudo")
def test_shared_memory_counts_as_memory(route):
    script = f"for n in 1 2 3; do head -c 40M /dev/zero > /dev/shm/$n & done; {HOLD_48_MIB}"
    assert_limited(route.contain(["sh", "-c", script], "--memory", "96MiB"), "memory", "96MiB")


@pytest.mark.routes("sudo", "rootless")
@pytest.mark.parametrize("folder", [".", "/tmp", "/var/tmp", "$HOME"])
def test_each_writable_folder_counts_as_disk(route, folder):
    script = f"head -c 12M /dev/zero > {folder}/big; {SLEEP}"
    assert_limited(route.contain(["sh", "-c", script], "--disk", "8MiB"), "disk", "8MiB")


@pytest.mark.routes("root", "sudo", "rootless")
@pytest.mark.every_backend
def test_a_deleted_file_that_grows_slowly_counts_as_disk(route):
    script = f"exec 3> big; rm big; for n in 1 2 3; do head -c 3M /dev/zero >&3; sleep 0.7; done; {SLEEP}"
    run = route.contain(["sh", "-c", script], "--disk", "8MiB", "--timeout", f"{12 * SLOWDOWN}s")
    assert_limited(run, "disk", "8MiB")


@pytest.mark.routes("sudo")
def test_empty_files_count_as_disk(route):
    assert_limited(route.contain(["sh", "-c", f"seq 1500 | xargs touch; {SLEEP}"], "--disk", "1MiB"), "disk", "1MiB")


@pytest.mark.routes("sudo")
def test_space_that_was_given_back_does_not_count(route):
    script = "for n in $(seq 8); do head -c 4M /dev/zero > big; sleep 0.1; rm big; done"
    assert route.contain(["sh", "-c", script], "--disk", "8MiB").outcome == (0, "passed")


@pytest.mark.routes("sudo", "rootless")
@pytest.mark.parametrize(
    "script",
    [
        "for n in 1 2 3 4; do head -c 3M /dev/zero > out/$n; done",
        "truncate -s 1G out/holes",
        "head -c 3M /dev/zero > out/0; for n in 1 2 3 4; do ln out/0 out/$n; done",
    ],
    ids=["files", "holes", "links"],
)
def test_kept_outputs_never_pass_the_disk_cap(job, route, script):
    run = route.contain(["sh", "-c", f"mkdir -p out; {script}"], "--disk", "8MiB", "--allow-write", "out")
    assert_limited(run, "disk", "8MiB")
    assert sum(file.stat().st_size for file in job.workspace.glob("out/*")) <= 8 * MIB


def test_cpus_holds_even_if_the_tests_ask_for_more(job, route):
    probe = job.probe("""
        import subprocess, time
        seen = len(os.sched_getaffinity(0))
        attempt(os.sched_setaffinity, 0, range(os.cpu_count()))
        started = time.monotonic()
        spinners = [subprocess.Popen(["timeout", "1", "sh", "-c", "while :; do :; done"]) for _ in range(3)]
        [spinner.wait() for spinner in spinners]
        answer([seen, sum(os.times()[2:4]) / (time.monotonic() - started)])""")
    seen, used = route.contain(probe, "--cpus", "1").answer
    assert (seen, len(os.sched_getaffinity(0)) > 1) == (1, True)
    assert used < 1.25


@WITH_CGROUPS
@pytest.mark.every_backend(but="landlock")
def test_a_fraction_of_a_cpu_slows_the_tests_and_ends_nothing(route, backend):
    run = route.contain(["sh", "-c", f"{SPIN} & sleep 1.5; kill $!; wait"], "--cpus", "0.2")
    usage = run.report["usage"]
    assert run.outcome == (0, "passed")
    starting = 0.6 if backend == "gvisor" else 0.15
    assert 0 < usage["cpu_seconds"] < 0.2 * usage["wall_seconds"] + starting * SLOWDOWN


@pytest.mark.routes("rootless")
@pytest.mark.parametrize(("cap", "value"), [("memory", "1GiB"), ("cpus", "0.5")])
def test_a_cap_that_was_asked_for_and_needs_a_cgroup_is_an_error(route, cap, value):
    run = route.contain(["sh", "-c", "echo ran$((1 + 1))"], f"--{cap}", value)
    assert run.outcome == (125, "error")
    assert f"cannot enforce the cap on {cap}" in run.stderr
    assert "ran2" not in run.text


def test_the_default_caps_are_enforced_or_said_to_be_unavailable(route):
    run = route.contain(["true"])
    controls = run.report["controls"]
    assert run.outcome == (0, "passed")
    assert {controls[cap] for cap in ("timeout", "processes", "disk", "output")} == {"enforced"}
    assert controls["memory"] == ("enforced" if route.has_cgroups else "unavailable")
    assert not {"cpus", "cpu-time"} & set(controls)
    for summary in (run.text, run.stored("summary.md")):
        warned = any("unavailable" in line.lower() and "memory" in line for line in summary.splitlines())
        assert warned != route.has_cgroups, summary


@pytest.mark.routes("sudo", "rootless")
def test_the_default_memory_cap_is_a_share_of_what_the_runner_may_use(route):
    route.service.limit_memory(320 * MIB)
    run = route.contain(["sh", "-c", f"for n in 1 2 3 4 5; do {HOLD_48_MIB} & done; {HOLD_48_MIB.replace('48', '24')}"])
    assert (run.outcome, [event["value"] for event in run.events("limit")]) == ((124, "limited"), ["256 MiB"]), run


@pytest.mark.routes("sudo")
def test_the_default_disk_cap_is_a_share_of_the_free_space(route, small_disk):
    scratch = small_disk(Path("/var/tmp/small"), "40m")
    run = route.contain(["sh", "-c", f"head -c 34M /dev/zero > big; {SLEEP}"], env={"RUNNER_TEMP": scratch})
    assert_limited(run, "disk", "32MiB")


@pytest.mark.routes("sudo")
def test_the_default_process_cap_is_in_the_kernels_hands(route):
    route.launch(["sh", "-c", f"echo ready; {SLEEP}"]).wait_for("ready\n")
    limits = [group / "pids.max" for group in route.service.groups_of_runs()]
    assert [limit.read_text() for limit in limits if limit.exists()] == ["4096\n"]


def test_the_tests_go_first_if_the_machine_runs_out_of_memory(route):
    assert "score 1000" in route.contain(["sh", "-c", "echo score $(cat /proc/self/oom_score_adj)"]).stdout


def test_the_report_has_the_whole_trees_peak_memory_and_cpu_time(job, route):
    probe = job.probe(f"""
        import time
        for _ in range(2):
            if os.fork() == 0:
                block = b"x" * (64 << 20)
                while time.process_time() < 0.3: pass
                time.sleep({0.7 * SLOWDOWN})
                os._exit(0)
        os.wait(), os.wait()
        answer(sum(os.times()[:4]))""")
    started = time.monotonic()
    run = route.contain(probe)
    usage = run.report["usage"]
    assert 128 * MIB < usage["peak_memory_bytes"] < 200 * MIB
    assert 0.6 <= usage["cpu_seconds"] < run.answer + 0.5 * SLOWDOWN
    assert 1 <= usage["wall_seconds"] < time.monotonic() - started


@WITH_CGROUPS
def test_a_jvm_sizes_its_heap_as_outside_unless_a_cap_is_chosen(route, service):
    def heap(run):
        return int(re.search(r" MaxHeapSize += (\d+)", run.text)[1])

    service.limit_memory(2000 * MIB)
    command = ["java", "-XX:+PrintFlagsFinal", "-version"]
    assert heap(route.contain(command)) == heap(route.job.bare(command, preexec_fn=service.enter)) == 500 * MIB
    assert heap(route.contain(command, "--memory", "1000MiB")) == 250 * MIB
