package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Instant;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.streams.processor.api.Record;

/** Writes ledger events and wakes as binary-mode CloudEvents, straight into bytes. */
final class Outputs {
  private static final Header VERSION = header("ce_specversion", "1.0");
  private static final Header JSON = header("content-type", "application/json");
  private static final Header UPDATED = header("ce_type", "dev.tidemark.group.updated.v1");
  private static final Header COMPLETED = header("ce_type", "dev.tidemark.group.completed.v1");
  private static final Header WAKE = header("ce_type", "dev.tidemark.wake.v1");
  private static final byte[] DEFAULT_LANE = "default".getBytes(UTF_8);

  private final Buffer out = new Buffer();
  private final Header source;
  private long second = Long.MIN_VALUE;
  private String secondText;

  Outputs(String application) {
    source = header("ce_source", "peer://" + application + "/groups");
  }

  Record<byte[], byte[]> ledger(byte[] id, Group group, boolean completes, byte[] memberId, Member member, long time) {
    out.clear().ascii("{\"group\":").quoted(id).ascii(",\"revision\":").decimal(group.revision);
    if (group.reason == Group.Reason.open) {
      out.ascii(",\"status\":\"open\",\"reason\":null");
    } else {
      out.ascii(",\"status\":\"completed\",\"reason\":\"").ascii(group.reason.name()).put('"');
    }
    out.ascii(",\"label\":").quoted(group.terms.label()).ascii(",\"expected\":");
    if (group.expected() == 0) {
      out.ascii("null");
    } else {
      out.decimal(group.expected());
    }
    out.ascii(",\"running\":").decimal(group.running).ascii(",\"succeeded\":").decimal(group.succeeded);
    out.ascii(",\"failed\":").decimal(group.failed).ascii(",\"verified\":").decimal(group.verified);
    out.ascii(",\"rejected\":").decimal(group.rejected).ascii(",\"conflicts\":").decimal(group.conflicts);
    if (member == null) {
      out.ascii(",\"member\":null}");
    } else {
      String status = !member.hasTerminal() ? "running" : member.status() == Fact.Kind.FAILED ? "failed" : "succeeded";
      out.ascii(",\"member\":{\"id\":").quoted(memberId).ascii(",\"status\":\"").ascii(status);
      out.ascii(member.kid() == null ? "\",\"trust\":\"unverified\"" : "\",\"trust\":\"verified\"");
      out.ascii(",\"kid\":").quoted(member.kid()).ascii("}}");
    }
    return event(completes ? COMPLETED : UPDATED, "ledger/", id, group.revision, time);
  }

  Record<byte[], byte[]> wake(byte[] id, Group group, long time) {
    out.clear().ascii("{\"lane\":").quoted(group.terms.lane() == null ? DEFAULT_LANE : group.terms.lane());
    out.ascii(",\"kind\":\"group\",\"id\":").quoted(id).ascii(",\"summary\":\"Completed (").ascii(group.reason.name());
    out.ascii("): ").decimal(group.succeeded).ascii(" succeeded, ").decimal(group.failed).ascii(" failed\"");
    out.ascii(group.isDigest() ? ",\"class\":\"digest\"" : ",\"class\":\"actionable\"");
    out.ascii(group.isVerified() ? ",\"trust\":\"verified\"" : ",\"trust\":\"unverified\"");
    out.ascii(",\"locator\":{\"group\":").quoted(id).ascii("}}");
    return event(WAKE, "wakes/", id, group.revision, time);
  }

  /** Wraps the data that is in the buffer. */
  private Record<byte[], byte[]> event(Header type, String port, byte[] key, long revision, long time) {
    byte[] data = out.copy();
    Header id = new RecordHeader("ce_id", out.clear().ascii(port).put(key).put('/').decimal(revision).copy());
    if (second != Math.floorDiv(time, 1000)) {
      second = Math.floorDiv(time, 1000);
      secondText = Instant.ofEpochSecond(second).toString().replace('Z', '.');
    }
    int millis = Math.floorMod(time, 1000);
    out.clear().ascii(secondText).put('0' + millis / 100).put('0' + millis / 10 % 10).put('0' + millis % 10).put('Z');
    Header[] headers = {VERSION, id, source, type, new RecordHeader("ce_time", out.copy()), JSON};
    return new Record<>(key, data, System.currentTimeMillis(), new RecordHeaders(headers));
  }

  private static Header header(String name, String value) {
    return new RecordHeader(name, value.getBytes(UTF_8));
  }
}
