"""A pytest plugin. It belongs to no distribution, so pytest's header does not list it."""

from __future__ import annotations

from pluggy import HookimplMarker

from . import CONFIG, MODULES, disguised, lifecycle, load, quietly, temporary
from .journal import flush, keep_open, send
from .origin import Owner, located, work_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

    from .origin import Place, Test

# The wrappers below fit both kinds. The newer one, which pytest uses from version 8, takes less than half the time.
if getattr(MODULES["_pytest"], "version_tuple", (0,))[0] >= 8:
    around = HookimplMarker("pytest")(wrapper=True, tryfirst=True)
else:
    around = HookimplMarker("pytest")(hookwrapper=True, tryfirst=True)

USAGE_ERROR, NO_TESTS_COLLECTED = 4, 5


class Plugin:
    def __init__(self) -> None:
        self.config: Any = None
        self.is_worker = False
        self.session: Any = None
        self.item: Any = None
        self.test: Test | None = None
        self.outcome: str | None = None
        self.message: str | None = None
        self.place: Place | None = None
        self.is_retry = False
        # The folder to go back to, while a wider-scoped fixture is torn down.
        self.tearing_down: dict[object, str | None] = {}

    @around
    def pytest_cmdline_parse(self) -> Generator[None, object, object]:
        """A bad option, or a conftest.py that does not load, ends pytest before its session."""
        __tracebackhide__ = True
        has_failed = False
        try:
            outcome = yield
            has_failed = bool(getattr(outcome, "excinfo", None))
            return outcome
        except Exception:
            has_failed = True
            raise
        finally:
            if has_failed:
                quietly(send)("runner", name="pytest", status=USAGE_ERROR)

    def pytest_sessionstart(self, session: Any) -> None:
        if not self.is_worker:
            self.session = session
            quietly(send)("runner", name="pytest")

    def pytest_configure(self, config: Any) -> None:
        self.config = config
        self.is_worker = hasattr(config, "workerinput")

    @around
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        quietly(keep_open)()
        try:
            return (yield)
        finally:
            flush()

    def pytest_unconfigure(self) -> None:
        lifecycle.unmark()
        if self.session:
            status = self.session.exitstatus
            quietly(send)("runner", name="pytest", status=0 if status == NO_TESTS_COLLECTED else status)

    @around
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self.outcome = self.message = self.place = None
        self.is_retry = False
        self.test = test = self.begin(item)
        self.item = item
        try:
            return (yield)
        finally:
            self.test = self.item = None
            if test:
                # A worker of xdist may have to wait before its next test.
                is_followed = nextitem is not None and not self.is_worker
                lifecycle.end(test, self.outcome, self.place, self.message, is_followed)

    @quietly
    def begin(self, item: Any) -> Test:
        if temporary.IS_ON:
            # Or else every tmp_path would lie in the first test's folder.
            quietly(lambda: self.config._tmp_path_factory.getbasetemp())()
        file = str(getattr(item, "path", None) or item.fspath)
        # Not `obj`, which would make a test class's instance early.
        return lifecycle.begin(item.nodeid.partition("::")[2] or item.name, file, getattr(item, "_obj", None))

    @around
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if not self.test or fixturedef.scope == "function":
            return (yield)
        owner, folder = work_for(Owner(self.test, is_shared=True)), temporary.use_shared()
        # Finalizers run in reverse order, so these two enclose the fixture's own.
        on_teardown(fixturedef, self.resume)
        try:
            return (yield)
        finally:
            work_for(owner)
            temporary.use(folder)
            on_teardown(fixturedef, self.disown)

    def disown(self, fixturedef: object) -> None:
        """The test that happens to be last did not ask for a shared fixture's teardown."""
        work_for(None)
        self.tearing_down[fixturedef] = temporary.use_shared()

    def resume(self, fixturedef: object) -> None:
        if fixturedef in self.tearing_down:
            temporary.use(self.tearing_down.pop(fixturedef))
            if self.test and not self.tearing_down:
                work_for(Owner(self.test))

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        quietly(self.note_error)(call.excinfo, report)

    def note_error(self, error: Any, report: Any) -> None:
        if self.test and report.failed and not self.place:
            frames, step = [], error.tb
            while step:
                frames.append((step.tb_frame.f_code.co_filename, step.tb_lineno))
                step = step.tb_next
            self.place = lifecycle.choose(frames, self.test.file)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome != "passed":
            self.note_report(report)
        elif report.when == "call" and self.outcome != "failed" and not hasattr(report, "context"):
            self.outcome = "flaky" if self.is_retry else "passed"

    @quietly
    def note_report(self, report: Any) -> None:
        if not self.test:
            # xdist's workers report their own tests, unless they crash.
            if report.failed and report.when == "???":
                file, _, name = report.nodeid.partition("::")
                path = self.path_of(file)
                send("end", (name, path, path, None), outcome="failed", message=str(report.longrepr))
        elif report.outcome == "rerun":
            self.is_retry = True
            self.outcome = self.message = self.place = None
        elif self.outcome == "failed":
            pass
        elif report.failed:
            self.outcome, self.message = "failed", summary(report)
        elif not hasattr(report, "context") and (report.skipped or report.when == "call"):
            # A subtest's report has a context, and counts only if it fails.
            self.outcome = report.outcome
            if report.skipped:
                explain_skip(self.test.name, self.test.file, report, self.item)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            quietly(self.note_collection)(report)

    def note_collection(self, report: Any) -> None:
        path = self.path_of(report.nodeid.partition("::")[0])
        if report.skipped:
            explain_skip(None, path, report, None)
        # Every worker of xdist collects every file, and the controller hears of each problem once.
        if not self.is_worker:
            place = lifecycle.place_in_text(str(report.longrepr), path) or (path, None)
            send("end", located(None, path, place), outcome=report.outcome, message=summary(report))

    def path_of(self, file: str) -> str:
        return f"{getattr(self.config, 'rootpath', None) or self.config.rootdir}/{file}"


@quietly
def on_teardown(fixturedef: Any, action: Callable[[object], None]) -> None:
    fixturedef.addfinalizer(lambda: action(fixturedef))


@quietly
def explain_skip(test: str | None, file: str | None, report: Any, item: Any) -> None:
    if CONFIG["settings"]:
        skips, is_xfail = load("skips"), hasattr(report, "wasxfail")
        reason = report.wasxfail.replace("reason: ", "", 1) if is_xfail else report.longrepr[2].partition(": ")[2]

        def find_causes() -> object:
            decorated = (getattr(item, "cls", None), getattr(item, "function", None))
            return item and skips.of_marks(item, reason, is_xfail) + skips.of_decorators(*decorated)

        skips.report(test, file, reason, find_causes)


def summary(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return str(crash.message)
    text = str(report.longrepr)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    return errors[-1] if errors else text


def attach(config_module: Any) -> None:
    manager = config_module.PytestPluginManager
    original = manager.__init__

    @quietly
    def register(plugins: Any) -> None:
        if not lifecycle.is_inner_run():
            temporary.use_shared()
            plugins.register(Plugin(), "contain-tests")
            if CONFIG["database_reset"]:
                plugins.register(load("databases").Plugin(), "contain-tests-databases")

    def initialise(self: object, *args: object, **keywords: object) -> None:
        original(self, *args, **keywords)
        register(self)

    manager.__init__ = disguised(initialise, original)
