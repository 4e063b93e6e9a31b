package oracle;

import static oracle.Expressions.evaluate;
import static oracle.Expressions.scope;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Predicate;
import org.apache.kafka.streams.kstream.ValueMapperWithKey;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Says a tidemark topology in the DSL. Each step must come after its inputs. */
final class Job {
  private final JsonNode topology;
  private final Trace trace;
  private final StreamsBuilder builder;
  private final Clocks clocks;
  private final Map<String, Flow> flows = new HashMap<>();
  /** The tables that a join reads by time, and how long their versions are kept. */
  private final Map<String, Duration> histories = new HashMap<>();

  Job(JsonNode topology, Properties settings, Trace trace) {
    this.topology = topology;
    this.trace = trace;
    builder = new StreamsBuilder(new TopologyConfig(new StreamsConfig(settings)));
    clocks = new Clocks(builder);
  }

  Clocks clocks() {
    return clocks;
  }

  Topology build() {
    for (JsonNode step : topology.get("processors")) {
      if (step.path("as_of").asText().equals("event")) {
        Duration history = step.has("history") ? Expressions.duration(step.get("history")) : Duration.ofHours(1);
        histories.put(keeper(step.get("inputs").get(1).asText()), history);
      }
    }
    topology.get("sources").properties().forEach(each -> add(each.getKey(), source(each.getKey(), each.getValue())));
    topology.get("processors").properties().forEach(each -> add(each.getKey(), step(each.getKey(), each.getValue())));
    return builder.build();
  }

  private void add(String name, Flow flow) {
    flows.put(name, flow);
    trace.watch(name, flow);
  }

  /** The source or step whose store holds a table's rows. */
  private String keeper(String table) {
    JsonNode step = topology.get("processors").path(table);
    return List.of("filter", "map").contains(step.path("type").asText())
        ? keeper(step.get("inputs").get(0).asText())
        : table;
  }

  private Materialized<JsonNode, JsonNode, KeyValueStore<Bytes, byte[]>> store(String name) {
    return histories.containsKey(name)
        ? Materialized.as(Stores.persistentVersionedKeyValueStore(name, histories.get(name)))
        : Materialized.as(name);
  }

  private Flow source(String name, JsonNode source) {
    String topic = source.get("topic").asText();
    return source.path("table").asBoolean()
        ? Flow.of(builder.table(topic, store(name)), source.path("windowed").asBoolean())
        : Flow.of(builder.stream(topic));
  }

  private Flow step(String name, JsonNode step) {
    List<Flow> inputs = new ArrayList<>();
    step.get("inputs").forEach(input -> inputs.add(flows.get(input.asText())));
    String type = step.get("type").asText();
    if (type.equals("join")) {
      return new Joins(name, step, clocks, trace).join(inputs.get(0), inputs.get(1));
    }
    Flow input = inputs.stream().reduce((one, other) -> Flow.of(one.stream().merge(other.stream()))).orElseThrow();
    return switch (type) {
      case "filter" -> filter(input, step.get("where"));
      case "map" -> map(input, step);
      case "flat_map" -> Flow.of(input.stream().flatMapValues((key, value) -> items(step.get("each"), key, value)));
      case "stream" -> Flow.of(input.changes());
      case "table" -> Flow.of(input.stream().toTable(store(name)), false);
      case "aggregate" -> new Aggregates(name, step, clocks).aggregate(input);
      default -> throw new IllegalArgumentException("no counterpart of " + type);
    };
  }

  private static Flow filter(Flow input, JsonNode where) {
    Predicate<JsonNode, JsonNode> fits = (key, value) -> evaluate(where, scope(key, value)).asBoolean();
    return input.isTable()
        ? Flow.of(input.table().filter(fits), input.windowed())
        : Flow.of(input.stream().filter(fits));
  }

  private static Flow map(Flow input, JsonNode step) {
    ValueMapperWithKey<JsonNode, JsonNode, JsonNode> newValue =
        (key, value) -> step.has("value") ? evaluate(step.get("value"), scope(key, value)) : value;
    if (input.isTable()) {
      return Flow.of(input.table().mapValues(newValue), input.windowed());
    }
    if (!step.has("key")) {
      return Flow.of(input.stream().mapValues(newValue));
    }
    return Flow.of(input.stream()
        .map((key, value) -> KeyValue.pair(evaluate(step.get("key"), scope(key, value)), newValue.apply(key, value))));
  }

  private static List<JsonNode> items(JsonNode each, JsonNode key, JsonNode value) {
    List<JsonNode> items = new ArrayList<>();
    JsonNode list = evaluate(each, scope(key, value));
    if (list != null) {
      list.forEach(item -> items.add(Json.orNull(item)));
    }
    return items;
  }
}
