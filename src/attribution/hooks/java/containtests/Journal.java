package containtests;

import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** One message to the supervisor. */
final class Journal {
    private static final int LONGEST_TEXT = 2000, MOST_ANCESTORS = 32;
    private static FileOutputStream file;
    private static String pid;

    private final StringBuilder line = new StringBuilder("{\"pid\":").append(pid);

    Journal(String op) {
        text("op", op).plain("is_concurrent", true);
    }

    static boolean isOpen() throws IOException {
        File path = new File("/.contain-tests/run/journal");
        if (path.exists()) {
            pid = status("self")[0];
            file = new FileOutputStream(path, true);
        }
        return file != null;
    }

    /** The pid, the state and the parent's pid come first. */
    private static String[] status(String process) throws IOException {
        try (FileInputStream in = new FileInputStream("/proc/" + process + "/stat")) {
            byte[] start = new byte[128];
            String text = new String(start, 0, in.read(start), StandardCharsets.ISO_8859_1);
            return (text.substring(0, text.indexOf(' ')) + text.substring(text.lastIndexOf(')') + 1)).split(" ");
        }
    }

    /** The kernel's number for this thread, by which the children of calls that overlap are told apart. */
    static String thread() {
        try {
            return status("thread-self")[0];
        } catch (IOException | SecurityException outOfSight) {
            return null;
        }
    }

    static void announceAncestors() throws IOException {
        java.util.List<String> ancestors = new java.util.ArrayList<>();
        try {
            for (String one = status("self")[2]; !one.equals("0") && ancestors.size() < MOST_ANCESTORS; one = status(one)[2]) {
                ancestors.add(one);
            }
        } catch (IOException | SecurityException outOfSight) {
            // The nearer ones will do.
        }
        new Journal("lineage").plain("ancestors", ancestors).send();
    }

    Journal plain(String key, Object value) {
        line.append(",\"").append(key).append("\":").append(value);
        return this;
    }

    /** Begins an object, whose first member is given. */
    Journal open(String key, String member, String value) {
        int comma = plain(key, '{').line.length();
        text(member, value).line.deleteCharAt(comma);
        return this;
    }

    void close() {
        line.append('}');
    }

    Journal text(String key, String value) {
        if (value == null) {
            return this;
        }
        plain(key, '"');
        for (int index = 0, start = line.length(); index < value.length() && line.length() < start + LONGEST_TEXT; index++) {
            char letter = value.charAt(index);
            if (letter < ' ' || letter == '"' || letter == '\\') {
                line.append("\\u").append(Integer.toHexString(0x10000 + letter).substring(1));
            } else {
                line.append(letter);
            }
        }
        line.append('"');
        return this;
    }

    void send() throws IOException {
        file.write(line.append("}\n").toString().getBytes(StandardCharsets.UTF_8));
    }
}
