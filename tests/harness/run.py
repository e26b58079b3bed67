"""One command on the simulated runner: what it printed, and what it left in its result folder."""

import json
import re
import subprocess
import threading
import time

from harness.observe import SLOWDOWN, wait_until

PATIENCE = 90 * SLOWDOWN


class Run:
    def __init__(self, process, out=None):
        self.process, self.out, self.code, self.seconds = process, out, None, None
        self._started = time.monotonic()
        self.raw_stdout, self.raw_stderr = bytearray(), bytearray()
        self._readers = [
            threading.Thread(target=self._collect, args=pair, daemon=True)
            for pair in ((process.stdout, self.raw_stdout), (process.stderr, self.raw_stderr))
        ]
        for reader in self._readers:
            reader.start()

    @staticmethod
    def _collect(pipe, into):
        with pipe:
            while chunk := pipe.read1():
                into += chunk

    def wait(self):
        """Waits as a CI step does: for the process, and for the end of its output."""
        try:
            self.code = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise AssertionError(f"still running after {PATIENCE} s: {self}") from None
        for reader in self._readers:
            reader.join(10)
            assert not reader.is_alive(), f"something still holds the step's output open: {self}"
        self.seconds = time.monotonic() - self._started
        return self

    def wait_for(self, text):
        """Waits until a started command has printed this."""
        wait_until(lambda: text in self.text or not any(reader.is_alive() for reader in self._readers))
        assert text in self.text, self
        return self

    def __repr__(self):
        return f"<exit {self.code}:\n{self.text[-2000:]}>"

    @property
    def stdout(self):
        return self.raw_stdout.decode(errors="replace")

    @property
    def stderr(self):
        return self.raw_stderr.decode(errors="replace")

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def answer(self):
        """The value that the probe gave to `answer`."""
        match = re.search(r"ANSWER (.*)", self.text)
        assert match, self
        return json.loads(match[1])

    def stored(self, name):
        assert (self.out / name).is_file(), self
        return (self.out / name).read_text()

    @property
    def everything(self):
        """All that was printed or stored."""
        return self.text + "".join(file.read_text(errors="replace") for file in self.out.rglob("*") if file.is_file())

    @property
    def report(self):
        return json.loads(self.stored("report.json"))

    @property
    def outcome(self):
        return self.code, self.report["verdict"]

    def findings(self, rule):
        return [finding for finding in self.report["findings"] if finding["rule"] == rule]

    def subjects(self, rule):
        return sorted(finding["subject"] for finding in self.findings(rule))

    def events(self, kind=None):
        events = map(json.loads, self.stored("events.jsonl").splitlines())
        return [event for event in events if kind in (None, event["kind"])]

    def connections(self, decision):
        """The (protocol, target) pairs that got this decision."""
        return {(e["protocol"], e["target"]) for e in self.events("connect") if e["decision"] == decision}

    def lookups(self, decision):
        return {event["name"] for event in self.events("dns") if event["decision"] == decision}
