package containtests;

import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A test, or with no name a class that fails outside its tests. It also knows which tests are running, and where. */
final class Test {
    static final String PASSED = "passed", FAILED = "failed", SKIPPED = "skipped";

    static final ThreadLocal<Test> ON_THREAD = new ThreadLocal<>();
    /** The test that made this thread, or the thread that made it. */
    static final ThreadLocal<Test> MAKER = new InheritableThreadLocal<>();
    /** Such as build/tmp/TASK/work. */
    private static final String GRADLES_FOLDER = System.getProperty("org.gradle.internal.worker.tmpdir");
    private static final List<Test> RUNNING = new ArrayList<>();
    private static final Map<String, Integer> RUNS_OF_METHOD = new HashMap<>();
    private static final Set<String> FAILED_BEFORE = new HashSet<>();
    private static boolean hasAnnounced;
    private static int begun;

    final String className, method;
    /** Only a retry has the same `id`. */
    private final String name, id;
    /** As Gradle's report gives it. */
    String title;
    /** What reports it. Each run of a runner has its own. */
    private final Object reporter;
    /** How many tests had begun with this one, if no other was running then. */
    private int aloneAt;
    private Test interrupted;
    private volatile boolean isRunning;
    private String outcome = PASSED;
    private Throwable cause;

    Test(Object reporter, String id, String className, String method, String name) {
        this.reporter = reporter;
        this.id = id;
        this.className = className == null ? "" : className;
        this.method = method;
        this.title = name;
        int nested = this.className.indexOf('$');
        this.name = name == null || nested < 0 ? name : className.substring(nested + 1).replace("$", "::") + "::" + name;
    }

    /** Whether a test has started that run. What happens in it belongs to that test. */
    static boolean isInner(Object reporter) {
        Test maker = MAKER.get();
        return maker != null && maker.isRunning && maker.reporter != reporter;
    }

    /** The test for which a thread surely works. */
    static synchronized Test working(Test own, Test maker, StackTraceElement[] stack) {
        if (own != null) {
            return own.isRunning && (own.aloneAt == begun || keepsItsThread(stack)) ? own : null;
        }
        // A pool's thread may serve another test than its maker.
        if (maker != null && maker.isRunning && maker.aloneAt == begun) {
            return maker;
        }
        for (int index = stack.length - 1; index >= 0; index--) {
            for (Test test : RUNNING) {
                if (test.isAt(stack[index]) && RUNS_OF_METHOD.get(test.className + "#" + test.method) == 1) {
                    return test;
                }
            }
        }
        return null;
    }

    /** Other engines may run tests as coroutines, many on one thread. */
    private static boolean keepsItsThread(StackTraceElement[] stack) {
        for (StackTraceElement frame : stack) {
            if (frame.getClassName().startsWith("org.junit.jupiter.") || frame.getClassName().startsWith("org.junit.runners.")) {
                return true;
            }
        }
        return false;
    }

    private boolean isAt(StackTraceElement frame) {
        String at = frame.getMethodName();
        return frame.getClassName().equals(className) && (at.equals(method) || at.startsWith("lambda$" + method + "$"));
    }

    Journal describe(Journal message) {
        return message.text("test", name).text("test_file", Origin.fileOf(className));
    }

    private static synchronized void announce() throws IOException {
        if (!hasAnnounced) {
            hasAnnounced = true;
            Journal.announceAncestors();
        }
    }

    void begin() throws IOException {
        announce();
        synchronized (Test.class) {
            begun++;
            aloneAt = RUNNING.isEmpty() ? begun : 0;
            RUNNING.add(this);
            RUNS_OF_METHOD.put(className + "#" + method, RUNS_OF_METHOD.getOrDefault(className + "#" + method, 0) + 1);
        }
        isRunning = true;
        // A thread of a ForkJoinPool runs other tests while its own waits.
        interrupted = ON_THREAD.get();
        enter(this);
        describe(new Journal("start")).send();
    }

    private static void enter(Test test) {
        ON_THREAD.set(test != null && test.isRunning ? test : null);
        MAKER.set(ON_THREAD.get());
    }

    /** The first failure stands. */
    Test with(String outcome, Throwable cause) {
        if (!this.outcome.equals(FAILED)) {
            this.outcome = outcome;
            this.cause = cause;
        }
        return this;
    }

    void end() throws IOException {
        announce();
        isRunning = false;
        if (ON_THREAD.get() == this) {
            enter(interrupted);
        }
        Journal message = describe(new Journal("end").text("outcome", outcome));
        if (GRADLES_FOLDER != null && title != null) {
            String task = new File(GRADLES_FOLDER).getParentFile().getName();
            message.open("listed", "task", task).text("class", className).text("title", title).text("id", id).close();
        }
        synchronized (Test.class) {
            RUNNING.remove(this);
            message.plain("is_retry", FAILED_BEFORE.remove(id));
            if (outcome.equals(FAILED)) {
                FAILED_BEFORE.add(id);
            }
        }
        try {
            if (outcome.equals(FAILED) && cause != null) {
                Origin.place(message, this, cause.getStackTrace()).text("message", cause.toString());
            }
        } finally {
            cause = null;
            message.send();
        }
    }
}
