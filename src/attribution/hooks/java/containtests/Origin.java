package containtests;

import java.io.File;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** From a stack to a file and a line. */
final class Origin {
    private static final String[] LANGUAGES = {"java/.java", "kotlin/.kt", "java/.kt", "groovy/.groovy", "scala/.scala"};
    private static final Map<String, String> FILES = new ConcurrentHashMap<>();

    static Journal here(Journal message) {
        StackTraceElement[] stack = new Throwable().getStackTrace();
        Request request = Request.behind(stack);
        stack = request == null ? stack : request.caller.getStackTrace();
        Test test = request == null
            ? Test.working(Test.ON_THREAD.get(), Test.MAKER.get(), stack)
            : Test.working(request.own, request.maker, stack);
        return place(test == null ? message : test.describe(message), test, stack);
    }

    /** The innermost frame in the test's class, or else in one that it inherits from or that looks like a test. */
    static Journal place(Journal message, Test test, StackTraceElement[] stack) {
        StackTraceElement found = null;
        for (StackTraceElement frame : stack) {
            String owner = outermost(frame.getClassName());
            if (frame.getFileName() == null || frame.getLineNumber() <= 0) {
                continue;
            }
            if (test != null && owner.equals(outermost(test.className))) {
                found = frame;
                break;
            }
            boolean looksLikeTest = owner.endsWith("Test") || owner.endsWith("Tests") || owner.endsWith("IT");
            if ((found == null && looksLikeTest) || (test != null && frame.getMethodName().equals(test.method))) {
                found = frame;
            }
        }
        if (found == null) {
            return message.text("file", test == null ? null : fileOf(test.className));
        }
        String folder = found.getClassName().substring(0, found.getClassName().lastIndexOf('.') + 1).replace('.', '/');
        int dot = found.getFileName().lastIndexOf('.');
        String file = find(folder + found.getFileName().substring(0, Math.max(dot, 0)), folder + found.getFileName());
        return message.text("file", file).plain("line", found.getLineNumber());
    }

    static String fileOf(String className) {
        String stem = outermost(className).replace('.', '/');
        return stem.isEmpty() ? null : find(stem, stem + ".java");
    }

    /** Maven and Gradle run a module's tests in its folder. Elsewhere the supervisor finds a file by its path's end. */
    private static String find(String stem, String ending) {
        String found = FILES.get(ending);
        for (int index = 0; found == null && index < LANGUAGES.length; index++) {
            File usual = new File("src/test/" + LANGUAGES[index].replace("/", "/" + stem));
            try {
                found = usual.isFile() ? usual.getAbsolutePath() : null;
            } catch (SecurityException refused) {
                break;
            }
        }
        FILES.put(ending, found == null ? ending : found);
        return FILES.get(ending);
    }

    private static String outermost(String className) {
        int nested = className.indexOf('$');
        return nested < 0 ? className : className.substring(0, nested);
    }
}
