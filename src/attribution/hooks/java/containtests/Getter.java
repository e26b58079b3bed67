package containtests;

import java.lang.reflect.Method;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Calls JUnit, which the boot class path cannot see. */
final class Getter extends ClassValue<Map<String, Method>> {
    private static final Getter KNOWN = new Getter();

    @Override
    protected Map<String, Method> computeValue(Class<?> type) {
        return new ConcurrentHashMap<>();
    }

    static Object get(Object target, String name) throws ReflectiveOperationException {
        Map<String, Method> methods = KNOWN.get(target.getClass());
        if (!methods.containsKey(name)) {
            methods.put(name, mostGeneral(target.getClass(), name, null));
        }
        return methods.get(name).invoke(target);
    }

    /** The class itself may be private, or in a package that its module keeps to itself. */
    private static Method mostGeneral(Class<?> type, String name, Method found) {
        try {
            found = type.getMethod(name);
        } catch (NoSuchMethodException absent) {
            return found;
        }
        if (type.getSuperclass() != null) {
            found = mostGeneral(type.getSuperclass(), name, found);
        }
        for (Class<?> implemented : type.getInterfaces()) {
            found = mostGeneral(implemented, name, found);
        }
        return found;
    }
}
