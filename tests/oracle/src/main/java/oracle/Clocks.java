package oracle;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.TextNode;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.test.TestRecord;

/**
 * Only a record moves an operator's stream time. So each step that goes by time also reads a topic, STEP-clock, whose
 * records have a key of their own, and the results with that key are left out.
 */
final class Clocks {
  private static final JsonNode KEY = TextNode.valueOf("clock");

  private final StreamsBuilder builder;
  private final List<String> topics = new ArrayList<>();

  Clocks(StreamsBuilder builder) {
    this.builder = builder;
  }

  KStream<JsonNode, JsonNode> attach(String step, KStream<JsonNode, JsonNode> input) {
    String topic = step + "-clock";
    topics.add(topic);
    return input.merge(builder.stream(topic));
  }

  /** In the order of the steps. */
  List<String> topics() {
    return topics;
  }

  static boolean isTick(JsonNode key) {
    return KEY.equals(key);
  }

  /** A record so far ahead that it closes every window. */
  static TestRecord<JsonNode, JsonNode> closing(long latest) {
    return new TestRecord<>(KEY, Json.object(), Instant.ofEpochMilli(latest).plus(Duration.ofDays(1)));
  }
}
