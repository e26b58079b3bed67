package containtests;

import static containtests.Getter.get;

import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** JUnit 4, unless the Platform runs it. */
final class Junit4 {
    /** By notifier and description. */
    private static final Map<Object, Test> OPEN = new ConcurrentHashMap<>();

    static void started(Object notifier, Object description) throws Exception {
        if (counts(notifier)) {
            Test test = describe(notifier, description);
            // Of two parameter sets with one name that run at once, the first is over as far as we can tell.
            Test namesake = OPEN.put(Arrays.asList(notifier, description), test);
            if (namesake != null) {
                namesake.end();
            }
            test.begin();
        }
    }

    static void ignored(Object notifier, Object description) throws Exception {
        if (counts(notifier)) {
            describe(notifier, description).with(Test.SKIPPED, null).end();
        }
    }

    static void fellShort(Object notifier, Object failure, String outcome) throws Exception {
        Object description = get(failure, "getDescription");
        Throwable cause = (Throwable) get(failure, "getException");
        Test test = OPEN.get(Arrays.asList(notifier, description));
        if (test != null) {
            test.with(outcome, cause);
        } else if (counts(notifier)) {
            describe(notifier, description).with(outcome, cause).end();
        }
    }

    static void finished(Object notifier, Object description) throws Exception {
        Test test = OPEN.remove(Arrays.asList(notifier, description));
        if (test != null) {
            test.end();
        }
    }

    private static boolean counts(Object notifier) {
        return !Platform.isRunning() && !Test.isInner(notifier);
    }

    private static Test describe(Object notifier, Object description) throws Exception {
        String name = (String) get(description, "getMethodName");
        String method = name == null || name.indexOf('[') < 0 ? name : name.substring(0, name.indexOf('['));
        String id = description + "#" + description.hashCode();
        return new Test(notifier, id, (String) get(description, "getClassName"), method, name);
    }
}
