"""Runs commands and times them. The lab's own `Run` polls for a command's end, which is too coarse for this."""

import ctypes
import itertools
import os
import re
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import BINARY, UID
from harness.observe import SLOWDOWN

PATIENCE = 120 * SLOWDOWN
# The kernel is still taking down the previous sandbox for a moment, which the next contender should not pay for.
PAUSE = 0.1
PTRACE_CONT, PTRACE_DETACH, PTRACE_SEIZE, PTRACE_EVENT_EXIT = 7, 17, 0x4206, 6
RESULT_NUMBERS = itertools.count()


@dataclass
class Contender:
    name: str
    command: list
    root: bool = False
    env: dict = field(default_factory=dict)
    cwd: Path | None = None
    code: int = 0
    # A peer that cannot run is only noted. Any other failure fails the benchmark.
    is_peer: bool = False


@dataclass
class Sample:
    seconds: float
    cpu_seconds: float
    code: int
    text: str
    out: Path
    peak_mib: float | None


@dataclass
class Series:
    contender: Contender
    samples: list = field(default_factory=list)
    failure: str | None = None


def contained(command, *options, name="contain-tests", **how):
    return Contender(name, [BINARY, "run", "--out", "{out}", *options, "--", *command], **how)


def peak_at_exit(pid):
    """This process's own peak in MiB; rusage would give that of its largest descendant. Does not reap it."""

    def ptrace(request, data):
        ctypes.CDLL(None).ptrace(ctypes.c_long(request), ctypes.c_long(pid), None, ctypes.c_long(data))

    ptrace(PTRACE_SEIZE, 1 << PTRACE_EVENT_EXIT)
    while (stop := os.waitid(os.P_PID, pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)).si_code == os.CLD_TRAPPED:
        if stop.si_status >> 8 == PTRACE_EVENT_EXIT:
            status = Path(f"/proc/{pid}/status").read_text()
            ptrace(PTRACE_DETACH, 0)
            return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
        ptrace(PTRACE_CONT, stop.si_status & 0xFF)
    raise AssertionError("cannot stop the supervisor at its exit to read its memory: is ptrace allowed?")


def run_once(job, contender, weigh):
    out = job.temp / f"result-{next(RESULT_NUMBERS)}"
    words = [out if word == "{out}" else word for word in contender.command]
    # With no change of user, Python starts the command without copying itself first.
    user = {} if contender.root else {"user": UID, "group": UID, "extra_groups": []}
    how = {"cwd": contender.cwd or job.workspace, "env": job.env | contender.env, "start_new_session": True, **user}
    with tempfile.TemporaryFile(dir="/dev/shm") as log:
        time.sleep(PAUSE)
        started = time.perf_counter()
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **how)
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            peak = peak_at_exit(process.pid) if weigh else None
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        finally:
            watchdog.cancel()
        process.returncode = code = os.waitstatus_to_exitcode(status)
        log.seek(0)
        return Sample(seconds, usage.ru_utime + usage.ru_stime, code, log.read().decode(errors="replace"), out, peak)


def hand_over_files(contenders):
    owner = 0 if all(contender.root for contender in contenders) else UID
    subprocess.run(["chown", "-hR", f"{owner}:{owner}", *Path("/home").iterdir()], check=True)
    # Otherwise some run pays for writing out what the set-up made.
    subprocess.run(["sync", "--file-system", "/home"], check=True)


def take_sample(job, series, number, weigh=False):
    """A first round warms the caches, and is not counted."""
    if series.failure:
        return
    try:
        sample = run_once(job, series.contender, weigh)
    except OSError as error:
        series.failure = str(error)
        return
    if sample.code != series.contender.code:
        series.failure = f"exit status {sample.code}: {sample.text[-2000:]}"
    elif number > 0:
        series.samples.append(sample)


def in_turn(job, contenders, rounds, *, weigh=False):
    """One Series for each contender."""
    hand_over_files(contenders)
    series = [Series(contender) for contender in contenders]
    for number, one in itertools.product(range(rounds + 1), series):
        take_sample(job, one, number, weigh)
    return series


def on_one_core(job, contenders, rounds):
    """All at once, so that a slow spell of the machine hits them alike. Only their CPU times mean anything."""
    hand_over_files(contenders)
    pin = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    series = [Series(replace(contender, command=[*pin, *contender.command])) for contender in contenders]
    with ThreadPoolExecutor(len(series)) as pool:
        for number in range(rounds + 1):
            for run in [pool.submit(take_sample, job, one, number) for one in series]:
                run.result()
    return series
