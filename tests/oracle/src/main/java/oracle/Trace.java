package oracle;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.Record;

/** What every source and step gave, in order. */
final class Trace {
  private final ArrayNode entries = Json.MAPPER.createArrayNode();
  private boolean closing;

  void watch(String node, Flow flow) {
    flow.changes().process(() -> new Processor<JsonNode, JsonNode, Void, Void>() {
      @Override
      public void process(Record<JsonNode, JsonNode> record) {
        entries.add(Json.object("key", record.key(), "value", record.value())
            .put("node", node)
            .put("time", record.timestamp())
            .put("closing", closing));
      }
    });
  }

  /** Marks what follows as given only after the case's own records. */
  void beginClosing() {
    closing = true;
  }

  JsonNode entries() {
    return entries;
  }
}
