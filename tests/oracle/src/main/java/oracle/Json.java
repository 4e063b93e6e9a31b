package oracle;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serializer;

/** The serde of every key and value. */
public final class Json implements Serde<JsonNode> {
  static final ObjectMapper MAPPER = new ObjectMapper();

  @Override
  public Serializer<JsonNode> serializer() {
    return (topic, node) -> node == null ? null : node.toString().getBytes(UTF_8);
  }

  @Override
  public Deserializer<JsonNode> deserializer() {
    return (topic, bytes) -> {
      try {
        return bytes == null ? null : MAPPER.readTree(bytes);
      } catch (IOException failure) {
        throw new UncheckedIOException(failure);
      }
    };
  }

  static ObjectNode object() {
    return MAPPER.createObjectNode();
  }

  static ObjectNode object(String name, JsonNode value, String otherName, JsonNode otherValue) {
    return object().<ObjectNode>set(name, value).set(otherName, otherValue);
  }

  /** Java's null for JSON's, which is how Kafka Streams knows a missing key or value. */
  static JsonNode orNull(JsonNode node) {
    return node == null || node.isNull() ? null : node;
  }
}
