package oracle;

import static oracle.Expressions.duration;
import static oracle.Expressions.evaluate;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.NullNode;
import java.time.Duration;
import java.util.function.BiFunction;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.ValueJoiner;

/** The join step. */
final class Joins {
  private static final ValueJoiner<JsonNode, JsonNode, JsonNode> PAIR =
      (left, right) -> Json.object("left", left, "right", right);

  private final String name;
  private final JsonNode step;
  private final Clocks clocks;
  private final Trace trace;
  private final String how;
  private final Duration grace;

  Joins(String name, JsonNode step, Clocks clocks, Trace trace) {
    this.name = name;
    this.step = step;
    this.clocks = clocks;
    this.trace = trace;
    how = step.path("how").asText("inner");
    grace = step.has("grace") ? duration(step.get("grace")) : Duration.ZERO;
  }

  Flow join(Flow left, Flow right) {
    if (left.isTable()) {
      KTable<JsonNode, JsonNode> pairs = step.has("via") || left.windowed() != right.windowed()
          ? byForeignKey(left.table(), right.table())
          : byKey(left.table(), right.table());
      return Flow.of(pairs.mapValues((key, pair) -> value(key, pair.get("left"), pair.get("right"))), left.windowed());
    }
    // The left side carries its own key in its value, to have it back after a join on another.
    KStream<JsonNode, JsonNode> probes =
        left.stream().mapValues((key, value) -> value == null ? null : Json.object("key", key, "value", value));
    if (step.has("via")) {
      probes = probes.selectKey((key, probe) -> via(key, probe == null ? null : probe.get("value")));
    }
    probes = clocks.attach(name, probes);
    KStream<JsonNode, JsonNode> pairs = right.isTable()
        ? lookUp(probes, right.table())
        : within(arriving(0, probes), arriving(1, right.stream()));
    return Flow.of(pairs.filter((key, pair) -> !Clocks.isTick(key)).map(this::result));
  }

  /** Traces a side after its repartition, which may let the other side overtake it. */
  private KStream<JsonNode, JsonNode> arriving(int side, KStream<JsonNode, JsonNode> input) {
    // A repartition may drop null keys, so they cross it as JSON's null.
    Json json = new Json();
    Deserializer<JsonNode> keys = (topic, bytes) -> Json.orNull(json.deserializer().deserialize(topic, bytes));
    KStream<JsonNode, JsonNode> arrived = input
        .selectKey((key, value) -> key == null ? NullNode.getInstance() : key)
        .repartition(Repartitioned.with(Serdes.serdeFrom(json.serializer(), keys), json));
    trace.watch(name + "/" + side, Flow.of(arrived.filter((key, value) -> !Clocks.isTick(key))));
    return arrived;
  }

  private KStream<JsonNode, JsonNode> within(KStream<JsonNode, JsonNode> left, KStream<JsonNode, JsonNode> right) {
    JsonNode within = step.get("within");
    JoinWindows windows = JoinWindows.ofTimeDifferenceAndGrace(Duration.ZERO, grace)
        .before(duration(within.get("before")))
        .after(duration(within.get("after")));
    return switch (how) {
      case "inner" -> left.join(right, PAIR, windows);
      case "left" -> left.leftJoin(right, PAIR, windows);
      default -> left.outerJoin(right, PAIR, windows);
    };
  }

  private KStream<JsonNode, JsonNode> lookUp(KStream<JsonNode, JsonNode> left, KTable<JsonNode, JsonNode> right) {
    if (grace.isZero()) {
      return how.equals("inner") ? left.join(right, PAIR) : left.leftJoin(right, PAIR);
    }
    Joined<JsonNode, JsonNode, JsonNode> buffered = Joined.with(new Json(), new Json(), new Json(), name, grace);
    if (how.equals("inner")) {
      return left.join(right, PAIR, buffered);
    }
    // The buffer throws on a null key, so those records go around it.
    return left.filter((key, probe) -> key != null)
        .leftJoin(right, PAIR, buffered)
        .merge(left.filter((key, probe) -> key == null).leftJoin(right, PAIR));
  }

  private KTable<JsonNode, JsonNode> byKey(KTable<JsonNode, JsonNode> left, KTable<JsonNode, JsonNode> right) {
    return switch (how) {
      case "inner" -> left.join(right, PAIR);
      case "left" -> left.leftJoin(right, PAIR);
      default -> left.outerJoin(right, PAIR);
    };
  }

  private KTable<JsonNode, JsonNode> byForeignKey(KTable<JsonNode, JsonNode> left, KTable<JsonNode, JsonNode> right) {
    BiFunction<JsonNode, JsonNode, JsonNode> via = this::via;
    return how.equals("inner") ? left.join(right, via, PAIR) : left.leftJoin(right, via, PAIR);
  }

  private JsonNode via(JsonNode key, JsonNode left) {
    return evaluate(step.path("via").asText("key"), Json.object("key", Flow.withoutWindow(key), "left", left));
  }

  private KeyValue<JsonNode, JsonNode> result(JsonNode joinedOn, JsonNode pair) {
    JsonNode probe = pair.get("left");
    JsonNode key = probe.isNull() ? joinedOn : Json.orNull(probe.get("key"));
    return KeyValue.pair(key, value(key, probe.get("value"), pair.get("right")));
  }

  private JsonNode value(JsonNode key, JsonNode left, JsonNode right) {
    return step.has("value")
        ? evaluate(step.get("value"), Json.object("left", left, "right", right).set("key", Flow.withoutWindow(key)))
        : PAIR.apply(left, right);
  }
}
