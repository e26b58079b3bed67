package containtests;

import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;

/** A request of java.net.http, whose client connects on threads of its own. */
final class Request {
    private static final Map<Object, Request> BY_EXCHANGE = Collections.synchronizedMap(new WeakHashMap<>());
    private static final ThreadLocal<Request> TAKEN_UP = new ThreadLocal<>();

    final Test own = Test.ON_THREAD.get(), maker = Test.MAKER.get();
    final Throwable caller = new Throwable();

    static void made(Object exchange) {
        BY_EXCHANGE.put(exchange, new Request());
    }

    static void takeUp(Object exchange) {
        TAKEN_UP.set(BY_EXCHANGE.get(exchange));
    }

    /** The one that the current thread is sending. */
    static Request behind(StackTraceElement[] stack) {
        for (StackTraceElement frame : stack) {
            if (frame.getMethodName().equals("responseAsyncImpl") && frame.getClassName().endsWith(".MultiExchange")) {
                return TAKEN_UP.get();
            }
        }
        return null;
    }
}
