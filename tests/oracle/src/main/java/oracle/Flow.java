package oracle;

import com.fasterxml.jackson.databind.JsonNode;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Windowed;

/** A stream or a table. The key of a windowed table is the list [key, start, end]. */
record Flow(KStream<JsonNode, JsonNode> stream, KTable<JsonNode, JsonNode> table, boolean windowed) {
  static Flow of(KStream<JsonNode, JsonNode> stream) {
    return new Flow(stream, null, false);
  }

  static Flow of(KTable<JsonNode, JsonNode> table, boolean windowed) {
    return new Flow(null, table, windowed);
  }

  boolean isTable() {
    return table != null;
  }

  KStream<JsonNode, JsonNode> changes() {
    return isTable() ? table.toStream() : stream;
  }

  static JsonNode withWindow(Windowed<JsonNode> key) {
    return Json.MAPPER.createArrayNode().add(key.key()).add(key.window().start()).add(key.window().end());
  }

  static JsonNode withoutWindow(JsonNode key) {
    return key != null && key.isArray() ? key.get(0) : key;
  }
}
