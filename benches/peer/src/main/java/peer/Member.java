package peer;

import java.util.Arrays;

/** A member as it stands: FRAME while it runs. A null kid means unverified. */
record Member(Fact.Kind status, byte[] kid) {
  private static final Fact.Kind[] KINDS = Fact.Kind.values();

  boolean hasTerminal() {
    return status != Fact.Kind.FRAME;
  }

  byte[] encode(Buffer out) {
    out.clear().put(status.ordinal());
    return (kid == null ? out : out.put(kid)).copy();
  }

  static Member decode(byte[] bytes) {
    return new Member(KINDS[bytes[0]], bytes.length == 1 ? null : Arrays.copyOfRange(bytes, 1, bytes.length));
  }
}
