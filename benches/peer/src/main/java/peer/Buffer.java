package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.io.NumberOutput;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** A reusable run of bytes, for text and for the compact binary form of facts and state. */
final class Buffer {
  private static final byte[] HEX = "0123456789abcdef".getBytes(UTF_8);

  byte[] bytes = new byte[1024];
  int length;

  Buffer clear() {
    length = 0;
    return this;
  }

  byte[] copy() {
    return Arrays.copyOf(bytes, length);
  }

  Buffer put(int single) {
    reserve(1);
    bytes[length++] = (byte) single;
    return this;
  }

  Buffer put(byte[] more) {
    return put(more, 0, more.length);
  }

  Buffer put(byte[] more, int from, int to) {
    reserve(to - from);
    System.arraycopy(more, from, bytes, length, to - from);
    length += to - from;
    return this;
  }

  // The deprecated method drops each character's high byte, which makes it the one copy-free way for ASCII.
  @SuppressWarnings("deprecation")
  Buffer ascii(String text) {
    reserve(text.length());
    text.getBytes(0, text.length(), bytes, length);
    length += text.length();
    return this;
  }

  Buffer decimal(long number) {
    reserve(20);
    length = NumberOutput.outputLong(number, bytes, length);
    return this;
  }

  Buffer hex(int octet) {
    return put(HEX[octet >> 4 & 15]).put(HEX[octet & 15]);
  }

  /** UTF-8 as a JSON string, or null. */
  Buffer quoted(byte[] text) {
    if (text == null) {
      return ascii("null");
    }
    put('"');
    int from = 0;
    for (int i = 0; i < text.length; i++) {
      if (text[i] == '"' || text[i] == '\\' || text[i] >= 0 && text[i] < ' ') {
        put(text, from, i).ascii("\\u00").hex(text[i]);
        from = i + 1;
      }
    }
    return put(text, from, text.length).put('"');
  }

  Buffer varint(long number) {
    long rest = number;
    for (; (rest & ~127L) != 0; rest >>>= 7) {
      put((int) rest | 128);
    }
    return put((int) rest);
  }

  /** Bytes, or null, after their length. */
  Buffer sized(byte[] value) {
    return value == null ? put(0) : varint(value.length + 1L).put(value);
  }

  static long readVarint(ByteBuffer in) {
    long number = 0;
    for (int shift = 0; ; shift += 7) {
      byte next = in.get();
      number |= (next & 127L) << shift;
      if (next >= 0) {
        return number;
      }
    }
  }

  static byte[] readSized(ByteBuffer in) {
    int size = (int) readVarint(in);
    if (size == 0) {
      return null;
    }
    byte[] value = new byte[size - 1];
    in.get(value);
    return value;
  }

  private void reserve(int more) {
    if (length + more > bytes.length) {
      bytes = Arrays.copyOf(bytes, Math.max(length + more, bytes.length * 2));
    }
  }
}
