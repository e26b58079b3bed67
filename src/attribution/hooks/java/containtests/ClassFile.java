package containtests;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** Puts instructions before a method's own. Chapter 4 of the JVM specification has the format. */
final class ClassFile {
    private static final int UTF8 = 1, LONG = 5, DOUBLE = 6, CLASS = 7, FIELD = 9, METHOD = 10, NAME_AND_TYPE = 12;
    /** By tag, the bytes that follow it in a constant. */
    private static final int[] SIZES = {0, 2, 0, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 0, 0, 3, 2, 4, 4, 2, 2};
    private static final int MOST_OPERANDS = 3, SAME_FRAME_EXTENDED = 251, ONE_OPERAND_EXTENDED = 247;

    private final byte[] bytes;
    private final ByteBuffer view;
    private final String[] texts;
    private final int endOfConstants;
    private final Out constants = new Out();
    private int constantCount, at;
    private int shift;

    private static final class Out extends DataOutputStream {
        Out() {
            super(new ByteArrayOutputStream());
        }

        byte[] bytes() {
            return ((ByteArrayOutputStream) out).toByteArray();
        }
    }

    ClassFile(byte[] bytes) {
        this.bytes = bytes;
        view = ByteBuffer.wrap(bytes);
        at = 8;
        constantCount = u2();
        texts = new String[constantCount];
        for (int index = 1; index < constantCount; index++) {
            int tag = u1(), size = tag == UTF8 ? u2() : SIZES[tag];
            texts[index] = tag == UTF8 ? new String(bytes, at, size, StandardCharsets.ISO_8859_1) : null;
            at += size;
            index += tag == LONG || tag == DOUBLE ? 1 : 0;
        }
        endOfConstants = at;
    }

    /** The class is unchanged if no method's name and descriptor begin with `method`. */
    byte[] withPrefix(String method, String[] instructions) throws IOException {
        at += 6;
        int interfaces = u2();
        at += 2 * interfaces;
        for (int fieldsThenMethods = 0; fieldsThenMethods < 2; fieldsThenMethods++) {
            for (int members = u2(); members > 0; members--) {
                at += 2;
                boolean isWanted = (texts[u2()] + texts[u2()]).startsWith(method);
                for (int attributes = u2(); attributes > 0; attributes--) {
                    String name = texts[u2()];
                    int start = at, end = u4() + at;
                    if (isWanted && name.equals("Code")) {
                        return replace(start, end, code(assemble(instructions)));
                    }
                    at = end;
                }
            }
        }
        return bytes;
    }

    private byte[] replace(int start, int end, byte[] code) throws IOException {
        Out out = new Out();
        out.write(bytes, 0, 8);
        out.writeShort(constantCount);
        out.write(bytes, 10, endOfConstants - 10);
        out.write(constants.bytes());
        out.write(bytes, endOfConstants, start - endOfConstants);
        out.writeInt(code.length);
        out.write(code);
        out.write(bytes, end, bytes.length - end);
        return out.bytes();
    }

    private byte[] assemble(String[] instructions) throws IOException {
        Out out = new Out();
        for (String instruction : instructions) {
            String[] words = instruction.split(" ");
            if (words[0].endsWith("load")) {
                out.write(words[0].equals("aload") ? 0x19 : 0x15);
                out.write(Integer.parseInt(words[1]));
            } else {
                boolean isField = words[0].equals("getfield");
                if (isField && !java.util.Arrays.asList(texts).containsAll(java.util.Arrays.asList(words[2], words[3]))) {
                    throw new IOException("an unknown field");
                }
                int member = constant(NAME_AND_TYPE, text(words[2]), text(words[3]));
                out.write(isField ? 0xb4 : 0xb8);
                out.writeShort(constant(isField ? FIELD : METHOD, constant(CLASS, text(words[1])), member));
            }
        }
        // A switch's padding depends on its place. Zero is `nop`.
        out.write(new byte[-out.size() & 3]);
        return out.bytes();
    }

    private int text(String text) throws IOException {
        constants.write(UTF8);
        constants.writeUTF(text);
        return constantCount++;
    }

    private int constant(int tag, int... parts) throws IOException {
        constants.write(tag);
        for (int part : parts) {
            constants.writeShort(part);
        }
        return constantCount++;
    }

    /** Jumps are relative, so only the tables have to follow. */
    private byte[] code(byte[] prefix) throws IOException {
        shift = prefix.length;
        Out out = new Out();
        out.writeShort(Math.max(u2(), MOST_OPERANDS));
        out.writeShort(u2());
        int length = u4();
        out.writeInt(shift + length);
        out.write(prefix);
        out.write(bytes, at, length);
        at += length;
        table(out, 3, 1);
        int attributes = u2();
        out.writeShort(attributes);
        for (; attributes > 0; attributes--) {
            int name = u2();
            at += 4;
            Out content = new Out();
            if (texts[name].equals("StackMapTable")) {
                frames(content);
            } else if (texts[name].equals("LineNumberTable")) {
                table(content, 1, 1);
            } else if (texts[name].startsWith("LocalVariable")) {
                table(content, 1, 4);
            } else {
                throw new IOException("an unknown attribute");
            }
            out.writeShort(name);
            out.writeInt(content.size());
            out.write(content.bytes());
        }
        return out.bytes();
    }

    /** Each row has so many places in the code, and then so many other numbers. */
    private void table(Out out, int places, int others) throws IOException {
        int rows = u2();
        out.writeShort(rows);
        for (int index = 0; index < rows * (places + others); index++) {
            out.writeShort(u2() + (index % (places + others) < places ? shift : 0));
        }
    }

    /** Each frame's place is relative to the one before. All are written in their long form. */
    private void frames(Out out) throws IOException {
        int count = u2();
        out.writeShort(count);
        for (int index = 0; index < count; index++) {
            int kind = u1(), distance = kind < 128 ? kind % 64 : u2();
            kind = kind < 64 ? SAME_FRAME_EXTENDED : kind < 128 ? ONE_OPERAND_EXTENDED : kind;
            out.write(kind);
            out.writeShort(distance + (index == 0 ? shift : 0));
            if (kind == 255) {
                for (int localsThenOperands = 0; localsThenOperands < 2; localsThenOperands++) {
                    int types = u2();
                    out.writeShort(types);
                    types(out, types);
                }
            } else {
                types(out, kind == ONE_OPERAND_EXTENDED ? 1 : kind - SAME_FRAME_EXTENDED);
            }
        }
    }

    private void types(Out out, int count) throws IOException {
        final int object = 7, uninitialized = 8;
        for (; count > 0; count--) {
            int tag = u1();
            out.write(tag);
            if (tag >= object) {
                out.writeShort(u2() + (tag == uninitialized ? shift : 0));
            }
        }
    }

    private int u1() {
        return bytes[at++] & 0xff;
    }

    private int u2() {
        return view.getChar((at += 2) - 2);
    }

    private int u4() {
        return view.getInt((at += 4) - 4);
    }
}
