package containtests;

import static containtests.Getter.get;

import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.WeakHashMap;

/** The JUnit Platform, which runs JUnit 5 and other engines. A suite's tests are reported twice, and count once. */
final class Platform {
    /** By descriptor, the tests and the groups that have begun. */
    private static final Map<Object, Test> OPEN = Collections.synchronizedMap(new IdentityHashMap<>());
    private static final Set<Object> SKIPPED = Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

    static boolean isRunning() {
        return !OPEN.isEmpty();
    }

    static void started(Object listener, Object descriptor) throws Exception {
        if (!OPEN.containsKey(descriptor) && !Test.isInner(listener)) {
            Test test = describe(listener, descriptor);
            OPEN.put(descriptor, test);
            if (isTest(descriptor)) {
                test.begin();
            }
        }
    }

    static void skipped(Object listener, Object descriptor) throws Exception {
        if (!Test.isInner(listener) && SKIPPED.add(descriptor)) {
            Collection<?> children = (Collection<?>) get(descriptor, "getChildren");
            Test test = describe(listener, descriptor);
            // A parameterized test that is disabled has no children yet.
            if (isTest(descriptor) || (children.isEmpty() && test.method != null)) {
                test.with(Test.SKIPPED, null).end();
            }
            for (Object child : children) {
                skipped(listener, child);
            }
        }
    }

    static void finished(Object descriptor, Object result) throws Exception {
        Test test = OPEN.remove(descriptor);
        String status = get(result, "getStatus").toString();
        if (test != null && (isTest(descriptor) || status.equals("FAILED"))) {
            String outcome = status.equals("FAILED") ? Test.FAILED : status.equals("ABORTED") ? Test.SKIPPED : Test.PASSED;
            test.with(outcome, (Throwable) optional(result, "getThrowable")).end();
        }
    }

    private static Test describe(Object listener, Object descriptor) throws Exception {
        String className = null, method = null;
        for (Object one = descriptor; one != null && className == null; one = optional(one, "getParent")) {
            Object source = optional(one, "getSource");
            String kind = source == null ? "" : source.getClass().getName();
            className = kind.endsWith(".MethodSource") || kind.endsWith(".ClassSource") ? (String) get(source, "getClassName") : null;
            method = kind.endsWith(".MethodSource") ? (String) get(source, "getMethodName") : null;
        }
        String name = ((String) get(descriptor, "getLegacyReportingName")).replace("()", "");
        String id = get(descriptor, "getUniqueId").toString();
        Test test = new Test(listener, id, className, method, method != null || isTest(descriptor) ? name : null);
        test.title = isTest(descriptor) ? (String) get(descriptor, "getDisplayName") : null;
        return test;
    }

    private static boolean isTest(Object descriptor) throws Exception {
        return (Boolean) get(descriptor, "isTest");
    }

    private static Object optional(Object target, String getter) throws Exception {
        return ((Optional<?>) get(target, getter)).orElse(null);
    }
}
