package oracle;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.BooleanNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.TextNode;
import java.time.Duration;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The few forms of CEL that cases use, as in expressions.py, and their durations. */
final class Expressions {
  private static final Pattern GUARD = Pattern.compile("(\\S+) == null \\? (\\S+) : (.+)");
  private static final Pattern GREATER = Pattern.compile("(\\S+) > (\\d+)");

  private Expressions() {}

  /** The variables of a step that is no join. */
  static ObjectNode scope(JsonNode key, JsonNode value) {
    return Json.object("key", Flow.withoutWindow(key), "value", value);
  }

  static JsonNode evaluate(JsonNode expression, JsonNode scope) {
    if (expression.isTextual()) {
      return evaluate(expression.asText(), scope);
    }
    ObjectNode built = Json.object();
    expression.properties().forEach(field -> built.set(field.getKey(), evaluate(field.getValue(), scope)));
    return built;
  }

  static JsonNode evaluate(String text, JsonNode scope) {
    Matcher guard = GUARD.matcher(text);
    if (guard.matches()) {
      return evaluate(guard.group(evaluate(guard.group(1), scope) == null ? 2 : 3), scope);
    }
    Matcher greater = GREATER.matcher(text);
    if (greater.matches()) {
      return BooleanNode.valueOf(evaluate(greater.group(1), scope).asDouble() > Long.parseLong(greater.group(2)));
    }
    if (text.startsWith("'")) {
      return TextNode.valueOf(text.substring(1, text.length() - 1));
    }
    return switch (text) {
      case "null" -> null;
      case "false" -> BooleanNode.FALSE;
      default -> Json.orNull(scope.requiredAt("/" + text.replace('.', '/')));
    };
  }

  static Duration duration(JsonNode written) {
    String text = written.asText();
    return text.endsWith("ms")
        ? Duration.ofMillis(Long.parseLong(text.substring(0, text.length() - 2)))
        : Duration.parse("PT" + text);
  }
}
