package peer;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.kafka.common.serialization.BytesSerializer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Keeps the groups of one partition. One store, and so one RocksDB and one changelog, has a key for each group, each
 * member and each group's next timer.
 */
final class Groups implements Processor<byte[], byte[], byte[], byte[]> {
  private static final byte TIMER = 0;
  private static final byte GROUP = 1;
  private static final byte MEMBER = 2;
  private static final byte[] EMPTY = {};

  private final Buffer buffer = new Buffer();
  private final Outputs outputs;
  private ProcessorContext<byte[], byte[]> context;
  private KeyValueStore<Bytes, byte[]> store;
  private boolean idle;
  /** No timer is due before this, so most punctuations read nothing. */
  private long earliest;

  Groups(String application) {
    outputs = new Outputs(application);
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    this.context = context;
    store = context.getStateStore(Job.STORE);
    idle = false;
    earliest = 0;
    context.schedule(Duration.ofSeconds(1), PunctuationType.WALL_CLOCK_TIME, this::punctuate);
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    idle = false;
    byte[] id = record.key();
    Fact fact = Fact.decode(record.value());
    Group group = load(id);
    Member member = null;
    if (fact.member() != null) {
      Bytes key = memberKey(id, fact.member());
      byte[] stored = store.get(key);
      member = stored == null ? null : Member.decode(stored);
      if (fact.kind() != Fact.Kind.REJECTED) {
        boolean terminal = fact.kind() != Fact.Kind.FRAME;
        boolean stands = member != null && member.hasTerminal();
        boolean conflict = terminal && stands && member.status() != fact.kind();
        boolean wins = member == null || terminal && (!stands || member.kid() == null && fact.kid() != null);
        if (!wins && !conflict) {
          return;
        }
        group.conflicts += conflict ? 1 : 0;
        if (wins) {
          if (member != null) {
            group.count(member, -1, fact.time());
          }
          member = new Member(fact.kind(), fact.kid());
          group.count(member, 1, fact.time());
          store.put(key, member.encode(buffer));
        }
      }
    } else if (fact.kind() != Fact.Kind.REJECTED && !group.hear(fact)) {
      return;
    }
    group.rejected += fact.kind() == Fact.Kind.REJECTED ? 1 : 0;
    if (group.changed == 0 || fact.kind() != Fact.Kind.REJECTED && fact.kind() != Fact.Kind.FRAME) {
      group.changed = context.currentSystemTimeMs();
    }
    publish(id, group, group.verdict(), fact.member(), member, fact.time());
    save(id, group);
  }

  private void publish(byte[] id, Group group, Group.Reason verdict, byte[] memberId, Member member, long time) {
    boolean completes = group.reason == Group.Reason.open && verdict != Group.Reason.open;
    group.reason = completes ? verdict : group.reason;
    group.revision++;
    context.forward(outputs.ledger(id, group, completes, memberId, member, time), Job.LEDGER);
    if (group.takeWake()) {
      context.forward(outputs.wake(id, group, time), Job.WAKES);
    }
  }

  private Group load(byte[] id) {
    byte[] stored = store.get(groupKey(id));
    return stored == null ? new Group() : Group.decode(stored);
  }

  /** A timer is only ever moved forward when it fires, so that an event seldom writes one. */
  private void save(byte[] id, Group group) {
    if (group.timer == 0 || group.due() < group.timer) {
      if (group.timer != 0) {
        store.put(timerKey(group.timer, id), null);
      }
      group.timer = Math.max(1, group.due());
      earliest = Math.min(earliest, group.timer);
      store.put(timerKey(group.timer, id), EMPTY);
    }
    store.put(groupKey(id), group.encode(buffer));
  }

  /** While records arrive, their timestamps are the clock, so that catching up times out few groups. */
  private void punctuate(long wallClock) {
    long now = idle ? wallClock : Math.min(wallClock, context.currentStreamTimeMs());
    idle = true;
    if (now < earliest) {
      return;
    }
    List<Bytes> due = new ArrayList<>();
    earliest = Long.MAX_VALUE;
    try (KeyValueIterator<Bytes, byte[]> timers = store.range(timerKey(0, EMPTY), timerKey(Long.MAX_VALUE, EMPTY))) {
      while (timers.hasNext() && earliest == Long.MAX_VALUE) {
        Bytes key = timers.next().key;
        long at = ByteBuffer.wrap(key.get()).getLong(1);
        if (at <= now) {
          due.add(key);
        } else {
          earliest = at;
        }
      }
    }
    for (Bytes key : due) {
      store.put(key, null);
      fire(Arrays.copyOfRange(key.get(), 1 + Long.BYTES, key.get().length), now);
    }
  }

  private void fire(byte[] id, long now) {
    Group group = load(id);
    group.timer = 0;
    long deadline = group.terms.deadline();
    if (group.reason == Group.Reason.open && deadline != 0 && deadline <= now) {
      group.changed = now;
      publish(id, group, Group.Reason.deadline, null, null, deadline);
    }
    if (now < group.expiry()) {
      save(id, group);
      return;
    }
    if (group.reason == Group.Reason.open && group.isStarted()) {
      publish(id, group, Group.Reason.expired, null, null, group.expiry());
    }
    List<Bytes> keys = new ArrayList<>(List.of(groupKey(id)));
    try (KeyValueIterator<Bytes, byte[]> members = store.prefixScan(memberKey(id, EMPTY), new BytesSerializer())) {
      members.forEachRemaining(member -> keys.add(member.key));
    }
    keys.forEach(key -> store.put(key, null));
  }

  private Bytes groupKey(byte[] id) {
    return Bytes.wrap(buffer.clear().put(GROUP).put(id).copy());
  }

  private Bytes memberKey(byte[] id, byte[] member) {
    return Bytes.wrap(buffer.clear().put(MEMBER).sized(id).put(member).copy());
  }

  private static Bytes timerKey(long at, byte[] id) {
    return Bytes.wrap(ByteBuffer.allocate(1 + Long.BYTES + id.length).put(TIMER).putLong(at).put(id).array());
  }
}
