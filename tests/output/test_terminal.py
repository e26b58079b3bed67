"""From a terminal, the tests get one of their own."""

import fcntl
import os
import select
import struct
import subprocess
import termios

import pytest

from harness import BINARY, SECRET, SLOWDOWN, UID

KEY = f"{SECRET}-payments-key"


class Person:
    """Runs a command under `contain-tests run`, at a terminal."""

    def __init__(self, job, *words):
        self.keyboard, self.terminal = os.openpty()
        for end in (self.keyboard, self.terminal):
            job.afterwards.callback(os.close, end)
        self.before, self.screen = termios.tcgetattr(self.terminal), ""
        self.resize(30, 100)
        job.bare(["true"])
        self.process = subprocess.Popen(
            ["setsid", "--ctty", BINARY, "run", *job.run_options, *words],
            cwd=job.workspace,
            env={name: job.env[name] for name in ("PATH", "HOME", "CI", "PAYMENTS_API_KEY")} | {"TERM": "xterm"},
            user=UID,
            group=UID,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal),
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def see(self, text):
        """Returns what came before it."""
        while text not in self.screen:
            assert select.select([self.keyboard], [], [], 20 * SLOWDOWN)[0], f"no {text!r} in {self.screen!r}"
            self.screen += os.read(self.keyboard, 4096).decode(errors="replace")
        before, _, self.screen = self.screen.partition(text)
        return before

    def status(self):
        status = self.process.wait(20 * SLOWDOWN)
        assert termios.tcgetattr(self.terminal) == self.before
        return status


@pytest.mark.every_backend(but="gvisor")
def test_a_shell_works_with_its_keys_and_the_windows_size(job, backend):
    person = Person(job, "--env", "PS1=ready> ", "--", "bash", "--norc")
    assert "no job control" not in person.see("ready> ")
    person.type("stty size; sh -c 'echo $((6 * 7))sleeping; exec sleep 99'\r")
    person.see("30 100\r\n42sleeping")
    person.resize(40, 90)
    person.type("\x03")
    person.see("ready> ")
    person.type("stty size; exit 3\r")
    person.see("40 90")
    assert person.status() == 3


def test_pdb_and_colours_work(job):
    job.write("test_a.py", "def test_a():\n    total = 41\n    breakpoint()\n")
    person = Person(job, "--", "pytest", "-q")
    person.see("(Pdb) ")
    person.type("total + 1\r")
    person.see("42")
    person.type("c\r")
    person.see("\x1b[32m")
    assert person.status() == 0


def test_the_tests_terminal_is_not_the_persons(job):
    code = """
        import fcntl, termios
        typed = attempt(fcntl.ioctl, 0, termios.TIOCSTI, b"x")
        print("<", typed, os.fstat(0).st_rdev, ">")"""
    person = Person(job, "--", *job.probe(code))
    person.see("< ")
    refusal, device = person.see(" >").split()
    assert (refusal, person.status()) == ("EPERM", 0)
    assert int(device) != os.fstat(person.terminal).st_rdev


def test_typing_shows_at_once_and_a_secret_is_still_redacted(job):
    person = Person(job, "--", "sh", "-c", "echo ready; read -r line")
    person.see("ready")
    person.type(KEY[:3])
    person.see(KEY[:3])
    person.type(KEY[3:] + " end\r")
    assert (person.see(" end"), person.status()) == ("***", 0)


def test_a_key_cancels_tests_that_ignore_ctrl_c(job):
    person = Person(job, "--", "sh", "-c", "trap '' INT; echo ready; sleep 99")
    person.see("ready")
    person.type("\x03\x1d")
    assert person.status() == 130
