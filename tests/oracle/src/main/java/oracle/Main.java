package oracle;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.time.Instant;
import java.util.Properties;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers;
import org.apache.kafka.streams.test.TestRecord;

/**
 * Runs one case for each line of stdin, and answers with a line. Its argument is a folder for state.
 *
 * <p>A case has a {@code topology}, as tidemark reads it, and {@code records}. The answer is an {@code error}, or a
 * {@code trace} of what every source and step gave, in order: {@code {node, key, value, time, closing}}.
 */
public final class Main {
  private Main() {}

  public static void main(String[] args) throws IOException {
    Properties settings = settings(args[0]);
    try (BufferedReader cases = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      for (String line = cases.readLine(); line != null; line = cases.readLine()) {
        JsonNode given = Json.MAPPER.readTree(line);
        try {
          System.out.println(Json.object().<JsonNode>set("trace", run(given, settings)));
        } catch (RuntimeException failure) {
          StringWriter stack = new StringWriter();
          failure.printStackTrace(new PrintWriter(stack));
          System.out.println(Json.object().put("error", stack.toString()));
        }
      }
    }
  }

  private static JsonNode run(JsonNode given, Properties settings) {
    Trace trace = new Trace();
    Job job = new Job(given.get("topology"), settings, trace);
    try (TopologyTestDriver driver = new TopologyTestDriver(job.build(), settings)) {
      long latest = 0;
      for (JsonNode record : given.get("records")) {
        long time = record.get("ts").asLong();
        latest = Math.max(latest, time);
        // A payload that is absent is a tombstone. One that is null is sent as JSON's null.
        TestRecord<JsonNode, JsonNode> sent =
            new TestRecord<>(Json.orNull(record.get("key")), record.get("payload"), Instant.ofEpochMilli(time));
        if (record.has(Aggregates.RANK)) {
          sent.headers().add(Aggregates.RANK, record.get(Aggregates.RANK).asText().getBytes(UTF_8));
        }
        send(driver, record.get("topic").asText(), sent);
      }
      trace.beginClosing();
      for (String topic : job.clocks().topics()) {
        send(driver, topic, Clocks.closing(latest));
      }
    }
    return trace.entries();
  }

  private static void send(TopologyTestDriver driver, String topic, TestRecord<JsonNode, JsonNode> record) {
    Json json = new Json();
    driver.createInputTopic(topic, json.serializer(), json.serializer()).pipeInput(record);
  }

  private static Properties settings(String stateFolder) {
    Properties settings = new Properties();
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "oracle");
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, "unused.invalid:9092");
    settings.put(StreamsConfig.STATE_DIR_CONFIG, stateFolder);
    settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Json.class);
    settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Json.class);
    settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
    settings.put(StreamsConfig.DSL_STORE_SUPPLIERS_CLASS_CONFIG, InMemoryDslStoreSuppliers.class);
    // Final and unmatched results are throttled by the wall clock, which stands still in the driver.
    settings.put(StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
    settings.put(StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX, 0L);
    return settings;
  }
}
