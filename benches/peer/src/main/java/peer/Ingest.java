package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** Decodes and verifies each record, and sends a fact on to its group. */
final class Ingest implements Processor<byte[], byte[], byte[], byte[]> {
  private static final int REMEMBERED = 4096;

  private final Judge judge;
  private final Runnable onRecord;
  private final Buffer buffer = new Buffer();
  // The groups and members whose frames were lately sent on. Only a member's first frame is news.
  private final byte[][] framedGroups = new byte[REMEMBERED][];
  private final byte[][] framedMembers = new byte[REMEMBERED][];
  private ProcessorContext<byte[], byte[]> context;

  Ingest(Trust trust, Runnable onRecord) {
    this.judge = new Judge(trust);
    this.onRecord = onRecord;
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    this.context = context;
    // After an aborted transaction the task starts again here, and what it sent on is gone.
    Arrays.fill(framedMembers, null);
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    onRecord.run();
    try {
      Event event = Event.decode(record.headers(), record.value(), record.timestamp());
      byte[] group = event.get(Event.Name.groupid);
      byte[] kid = judged(event, group, record);
      Fact fact = group == null ? null : Fact.of(event, kid);
      if (fact != null && (fact.kind() != Fact.Kind.FRAME || isFirstFrame(group, fact.member()))) {
        send(group, fact, record);
      }
    } catch (Unfit unfit) {
      RecordMetadata origin = context.recordMetadata().orElseThrow();
      record
          .headers()
          .add("tidemark.reason", unfit.reason.getBytes(UTF_8))
          .add("tidemark.detail", unfit.getMessage().getBytes(UTF_8))
          .add("tidemark.topic", origin.topic().getBytes(UTF_8))
          .add("tidemark.partition", Integer.toString(origin.partition()).getBytes(UTF_8))
          .add("tidemark.offset", Long.toString(origin.offset()).getBytes(UTF_8));
      context.forward(record, Job.DEAD_LETTERS);
    }
  }

  /** The judge's answer, once the group has been told of a rejection that it counts. */
  private byte[] judged(Event event, byte[] group, Record<byte[], byte[]> record) throws Unfit {
    try {
      return judge.signer(event);
    } catch (Unfit rejection) {
      if (group != null && event.type != Event.Type.FRAME && event.type != Event.Type.OTHER) {
        send(group, new Fact(Fact.Kind.REJECTED, event.time, event.get(Event.Name.correlationid), null, null), record);
      }
      throw rejection;
    }
  }

  private void send(byte[] group, Fact fact, Record<byte[], byte[]> cause) {
    context.forward(new Record<>(group, fact.encode(buffer), cause.timestamp()), Job.FACTS);
  }

  private boolean isFirstFrame(byte[] group, byte[] member) {
    int slot = Arrays.hashCode(member) & REMEMBERED - 1;
    if (Arrays.equals(framedMembers[slot], member) && Arrays.equals(framedGroups[slot], group)) {
      return false;
    }
    framedGroups[slot] = group;
    framedMembers[slot] = member;
    return true;
  }
}
