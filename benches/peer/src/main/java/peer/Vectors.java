package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.kafka.common.header.internals.RecordHeaders;

/** Holds the peer to the signature vectors that tidemark's own tests use. */
final class Vectors {
  private Vectors() {}

  static void check(Ed25519 library, Path folder) throws IOException, Unfit {
    Trust trust =
        new Trust(
            Trust.Mode.require,
            library,
            Trust.readKeys(folder.resolve("keyset.json")),
            List.of("runner-1", "runner-2"),
            List.of("bridge-1"));
    Judge judge = new Judge(trust);
    for (String line : Files.readAllLines(folder.resolve("signatures.jsonl"))) {
      JsonNode vector = Event.JSON.readTree(line);
      RecordHeaders headers = new RecordHeaders();
      for (JsonNode header : vector.get("headers")) {
        headers.add(header.get(0).asText(), header.get(1).asText().getBytes(UTF_8));
      }
      JsonNode payload = vector.get("payload");
      Event event = Event.decode(headers, payload.isNull() ? null : payload.asText().getBytes(UTF_8), 0);
      boolean verified;
      try {
        verified = judge.signer(event) != null;
      } catch (Unfit rejection) {
        verified = false;
      }
      if (verified != vector.get("verifies").asBoolean()) {
        throw new IllegalStateException("wrong verdict for the vector " + vector.get("name"));
      }
    }
  }
}
