package containtests;

import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;

/** The hook for Java 8 and later. It puts a call of {@link Hook} at the start of a few methods as their classes load. */
public final class Agent implements ClassFileTransformer {
    private static final String PLATFORM = "org/junit/platform/launcher/core/ExecutionListenerAdapter";
    private static final String NOTIFIER = "org/junit/runner/notification/RunNotifier";
    private static final String EXCHANGE = "jdk/internal/net/http/MultiExchange";
    private static final String OBJECTS = "(Ljava/lang/Object;Ljava/lang/Object;)V";
    private static final String DESCRIPTOR = "(Lorg/junit/platform/engine/TestDescriptor;";
    private static final String FD_VALUE = "invokestatic sun/nio/ch/IOUtil fdVal (Ljava/io/FileDescriptor;)I";
    private static final String CONNECTS = hook("connects", "(ILjava/net/InetAddress;I)V");

    /** A class, the start of a method's name and descriptor, and the instructions that go first. */
    private static final String[][] PATCHES = {
        {"sun/nio/ch/Net", "connect(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)",
            "aload 1", FD_VALUE, "aload 2", "iload 3", CONNECTS},
        // Sockets before Java 13.
        {"java/net/AbstractPlainSocketImpl", "doConnect(Ljava/net/InetAddress;I",
            "aload 0", "getfield java/net/AbstractPlainSocketImpl fd Ljava/io/FileDescriptor;", FD_VALUE,
            "aload 1", "iload 2", CONNECTS},
        {"java/net/InetAddress", "getAddressesFromNameService(Ljava/lang/String;",
            "aload 0", hook("looksUp", "(Ljava/lang/String;)V")},
        {EXCHANGE, "responseAsync(", "aload 0", hook("requests", "(Ljava/lang/Object;)V")},
        {EXCHANGE, "responseAsyncImpl(", "aload 0", hook("sends", "(Ljava/lang/Object;)V")},
        {"java/lang/ProcessImpl", "start(", hook("spawns", "()V")},
        {"java/lang/ProcessImpl", "initStreams(",
            "aload 0", "getfield java/lang/ProcessImpl pid I", hook("spawned", "(I)V")},
        {"java/lang/UNIXProcess", "initStreams(",
            "aload 0", "getfield java/lang/UNIXProcess pid I", hook("spawned", "(I)V")},
        {PLATFORM, "executionStarted" + DESCRIPTOR, "aload 0", "aload 1", hook("executionStarted", OBJECTS)},
        {PLATFORM, "executionSkipped" + DESCRIPTOR, "aload 0", "aload 1", hook("executionSkipped", OBJECTS)},
        {PLATFORM, "executionFinished" + DESCRIPTOR + "L", "aload 1", "aload 2", hook("executionFinished", OBJECTS)},
        {NOTIFIER, "fireTestStarted(L", "aload 0", "aload 1", hook("testStarted", OBJECTS)},
        {NOTIFIER, "fireTestIgnored(L", "aload 0", "aload 1", hook("testIgnored", OBJECTS)},
        {NOTIFIER, "fireTestFailure(L", "aload 0", "aload 1", hook("testFailure", OBJECTS)},
        {NOTIFIER, "fireTestAssumptionFailed(L", "aload 0", "aload 1", hook("testAssumptionFailed", OBJECTS)},
        {NOTIFIER, "fireTestFinished(L", "aload 0", "aload 1", hook("testFinished", OBJECTS)},
    };

    private final java.util.Set<String> classes = new java.util.HashSet<>();

    private static String hook(String name, String descriptor) {
        return "invokestatic containtests/Hook " + name + " " + descriptor;
    }

    public static void premain(String options, Instrumentation instrumentation) {
        try {
            // The JDK's own classes see only the boot class path.
            if (Agent.class.getClassLoader() == null && Journal.isOpen()) {
                Agent agent = new Agent();
                for (String[] patch : PATCHES) {
                    agent.classes.add(patch[0]);
                }
                instrumentation.addTransformer(agent);
            }
        } catch (Throwable lost) {
            // The tests run without the hook.
        }
    }

    @Override
    public byte[] transform(ClassLoader loader, String name, Class<?> redefined, ProtectionDomain domain, byte[] bytes) {
        if (!classes.contains(name)) {
            return null;
        }
        try {
            // This throws for a loader that keeps the boot classes out, as OSGi's do.
            Class.forName("containtests.Hook", false, loader);
            for (String[] patch : PATCHES) {
                if (patch[0].equals(name)) {
                    if (java.util.Arrays.asList(patch).contains(FD_VALUE)) {
                        // This throws if a later JDK has moved it.
                        Class.forName("sun.nio.ch.IOUtil", false, null).getDeclaredMethod("fdVal", java.io.FileDescriptor.class);
                    }
                    bytes = new ClassFile(bytes).withPrefix(patch[1], java.util.Arrays.copyOfRange(patch, 2, patch.length));
                }
            }
            return bytes;
        } catch (Throwable lost) {
            return null;
        }
    }
}
