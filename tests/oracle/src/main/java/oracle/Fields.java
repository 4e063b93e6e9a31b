package oracle;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.DoubleNode;
import com.fasterxml.jackson.databind.node.LongNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** The functions of an aggregate's fields. */
final class Fields {
  private static final Comparator<JsonNode> ORDER =
      Comparator.<JsonNode>comparingDouble(JsonNode::doubleValue).thenComparing(node -> node.asText());

  private Fields() {}

  static ObjectNode row(JsonNode step, JsonNode members) {
    List<JsonNode> ranked =
        members.valueStream().sorted(Comparator.comparingInt(each -> each.path(Aggregates.RANK).asInt())).toList();
    ObjectNode row = Json.object();
    step.get("fields").properties().forEach(field -> row.set(field.getKey(), field(field.getValue(), ranked)));
    return row;
  }

  private static JsonNode field(JsonNode field, List<JsonNode> members) {
    if (field.isTextual()) {
      return LongNode.valueOf(members.size());
    }
    Map.Entry<String, JsonNode> call = field.properties().iterator().next();
    List<JsonNode> values =
        members.stream().map(member -> Expressions.evaluate(call.getValue(), member)).filter(Objects::nonNull).toList();
    double sum = values.stream().mapToDouble(JsonNode::doubleValue).sum();
    return switch (call.getKey()) {
      case "count" -> LongNode.valueOf(values.stream().filter(JsonNode::booleanValue).count());
      case "sum" -> DoubleNode.valueOf(sum);
      case "avg" -> values.isEmpty() ? null : DoubleNode.valueOf(sum / values.size());
      case "min" -> values.stream().min(ORDER).orElse(null);
      case "max" -> values.stream().max(ORDER).orElse(null);
      case "first" -> values.isEmpty() ? null : values.get(0);
      case "last" -> values.isEmpty() ? null : values.get(values.size() - 1);
      default -> throw new IllegalArgumentException("no function " + call.getKey());
    };
  }
}
