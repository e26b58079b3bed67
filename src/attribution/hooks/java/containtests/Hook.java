package containtests;

import java.net.InetAddress;
import java.util.concurrent.atomic.AtomicLong;

/** What the patched methods call. Nothing that goes wrong here may reach them. */
public final class Hook {
    private static final AtomicLong SPAWNS = new AtomicLong();
    /** The call that this thread has open. One that failed stays open until the next. */
    private static final ThreadLocal<Long> SPAWNING = new ThreadLocal<>();

    public static void connects(int socket, InetAddress address, int port) {
        try {
            String host = address.getHostAddress().split("%")[0];
            Journal message = new Journal("connect").text("host", host).plain("port", port).plain("imminent", true);
            Origin.here(socket < 0 ? message : message.plain("fd", socket)).send();
        } catch (Throwable lost) {
        }
    }

    public static void looksUp(String host) {
        try {
            Origin.here(new Journal("lookup").text("host", host).plain("imminent", true)).send();
        } catch (Throwable lost) {
        }
    }

    public static void requests(Object exchange) {
        try {
            Request.made(exchange);
        } catch (Throwable lost) {
        }
    }

    public static void sends(Object exchange) {
        try {
            Request.takeUp(exchange);
        } catch (Throwable lost) {
        }
    }

    public static void spawns() {
        try {
            spawned(0);
            SPAWNING.set(SPAWNS.incrementAndGet());
            Origin.here(new Journal("spawn").plain("id", SPAWNING.get()).plain("thread", Journal.thread())).send();
        } catch (Throwable lost) {
        }
    }

    public static void spawned(int child) {
        try {
            Long id = SPAWNING.get();
            SPAWNING.remove();
            if (id != null) {
                new Journal("spawned").plain("id", id).plain("child", child > 0 ? child : null).send();
            }
        } catch (Throwable lost) {
        }
    }

    public static void executionStarted(Object listener, Object descriptor) {
        try {
            Platform.started(listener, descriptor);
        } catch (Throwable lost) {
        }
    }

    public static void executionSkipped(Object listener, Object descriptor) {
        try {
            Platform.skipped(listener, descriptor);
        } catch (Throwable lost) {
        }
    }

    public static void executionFinished(Object descriptor, Object result) {
        try {
            Platform.finished(descriptor, result);
        } catch (Throwable lost) {
        }
    }

    public static void testStarted(Object notifier, Object description) {
        try {
            Junit4.started(notifier, description);
        } catch (Throwable lost) {
        }
    }

    public static void testIgnored(Object notifier, Object description) {
        try {
            Junit4.ignored(notifier, description);
        } catch (Throwable lost) {
        }
    }

    public static void testFailure(Object notifier, Object failure) {
        try {
            Junit4.fellShort(notifier, failure, Test.FAILED);
        } catch (Throwable lost) {
        }
    }

    public static void testAssumptionFailed(Object notifier, Object failure) {
        try {
            Junit4.fellShort(notifier, failure, Test.SKIPPED);
        } catch (Throwable lost) {
        }
    }

    public static void testFinished(Object notifier, Object description) {
        try {
            Junit4.finished(notifier, description);
        } catch (Throwable lost) {
        }
    }
}
