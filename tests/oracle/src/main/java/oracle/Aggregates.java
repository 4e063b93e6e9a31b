package oracle;

import static java.nio.charset.StandardCharsets.UTF_8;
import static oracle.Expressions.duration;
import static oracle.Expressions.evaluate;
import static oracle.Expressions.scope;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.time.Duration;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.SlidingWindows;
import org.apache.kafka.streams.kstream.TimeWindowedKStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Window;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;

/** The aggregate step. Kafka Streams keeps a list of each row's members, from which {@link Fields} makes the row. */
final class Aggregates {
  /** A header that gives a record's place for first and last, in place of its arrival. */
  static final String RANK = "rank";

  private final String name;
  private final JsonNode step;
  private final Clocks clocks;

  Aggregates(String name, JsonNode step, Clocks clocks) {
    this.name = name;
    this.step = step;
    this.clocks = clocks;
  }

  Flow aggregate(Flow input) {
    if (step.has("window")) {
      return windowed(input.changes());
    }
    KTable<JsonNode, JsonNode> members = input.isTable()
        ? input.table()
            .groupBy((key, value) -> KeyValue.pair(by(key, value), member(key, value)))
            .aggregate(Json.MAPPER::createArrayNode, Aggregates::add, Aggregates::subtract)
        : regroup(input.stream()).groupByKey().aggregate(Json.MAPPER::createArrayNode, Aggregates::add);
    return Flow.of(members.filter((key, list) -> !list.isEmpty()).mapValues(list -> Fields.row(step, list)), false);
  }

  private Flow windowed(KStream<JsonNode, JsonNode> input) {
    boolean once = step.path("emit").asText().equals("final");
    EmitStrategy emit = once ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate();
    KStream<Windowed<JsonNode>, JsonNode> rows = windows(clocks.attach(name, regroup(input)).groupByKey(), emit)
        .toStream()
        .filter((key, list) -> !Clocks.isTick(key.key()))
        .mapValues((key, list) -> list == null ? null : row(key.window(), list));
    if (once) {
      return Flow.of(rows.selectKey((key, row) -> key.key()));
    }
    return Flow.of(rows.selectKey((key, row) -> Flow.withWindow(key)).toTable(), true);
  }

  private KTable<Windowed<JsonNode>, JsonNode> windows(KGroupedStream<JsonNode, JsonNode> groups, EmitStrategy emit) {
    JsonNode window = step.get("window");
    Duration grace = duration(step.get("grace"));
    if (window.has("session")) {
      return groups.windowedBy(SessionWindows.ofInactivityGapAndGrace(duration(window.get("session")), grace))
          .emitStrategy(emit)
          .aggregate(Json.MAPPER::createArrayNode, Aggregates::add, Aggregates::merge, store());
    }
    TimeWindowedKStream<JsonNode, JsonNode> windowed;
    if (window.has("sliding")) {
      windowed = groups.windowedBy(SlidingWindows.ofTimeDifferenceAndGrace(duration(window.get("sliding")), grace));
    } else if (window.has("hopping")) {
      TimeWindows spans = TimeWindows.ofSizeAndGrace(duration(window.get("hopping")), grace);
      windowed = groups.windowedBy(spans.advanceBy(duration(window.get("every"))));
    } else {
      windowed = groups.windowedBy(TimeWindows.ofSizeAndGrace(duration(window.get("tumbling")), grace));
    }
    return windowed.emitStrategy(emit).aggregate(Json.MAPPER::createArrayNode, Aggregates::add, store());
  }

  /** Its retention outlasts the closing record's leap in time, so that no window expires before it is written. */
  private <S extends StateStore> Materialized<JsonNode, JsonNode, S> store() {
    return Materialized.<JsonNode, JsonNode, S>as(name).withRetention(Duration.ofDays(30));
  }

  private JsonNode row(Window window, JsonNode members) {
    return Fields.row(step, members).put("window_start", window.start()).put("window_end", window.end());
  }

  private JsonNode by(JsonNode key, JsonNode value) {
    return evaluate(step.path("by").asText("key"), scope(key, value));
  }

  /** A null value stays null, so that Kafka Streams treats it as it would. */
  private KStream<JsonNode, JsonNode> regroup(KStream<JsonNode, JsonNode> input) {
    return input
        .map((key, value) -> KeyValue.pair(by(key, value), value == null ? null : member(key, value)))
        .processValues(Ranks::new);
  }

  private static JsonNode member(JsonNode key, JsonNode value) {
    return scope(key, value).set("row", key);
  }

  private static JsonNode add(JsonNode group, JsonNode member, JsonNode members) {
    return members.<ArrayNode>deepCopy().add(member == null ? member(group, null) : member);
  }

  private static JsonNode merge(JsonNode group, JsonNode one, JsonNode other) {
    return one.<ArrayNode>deepCopy().addAll((ArrayNode) other);
  }

  private static JsonNode subtract(JsonNode group, JsonNode member, JsonNode members) {
    return members.<ArrayNode>deepCopy().removeIf(member::equals);
  }

  private static final class Ranks extends ContextualFixedKeyProcessor<JsonNode, JsonNode, JsonNode> {
    @Override
    public void process(FixedKeyRecord<JsonNode, JsonNode> record) {
      Header rank = record.headers().lastHeader(RANK);
      if (rank != null) {
        record.value().withObject("").put(RANK, Integer.parseInt(new String(rank.value(), UTF_8)));
      }
      context().forward(record);
    }
  }
}
