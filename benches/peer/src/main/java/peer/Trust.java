package peer;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;

/** Whose signatures count, and what happens without one. */
record Trust(Mode mode, Ed25519 ed25519, Map<String, byte[]> keys, List<String> runners, List<String> bridges) {
  enum Mode { none, prefer, require }

  static Map<String, byte[]> readKeys(Path file) throws IOException {
    Map<String, byte[]> keys = new HashMap<>();
    Event.JSON.readTree(file.toFile()).properties()
        .forEach(key -> keys.put(key.getKey(), HexFormat.of().parseHex(key.getValue().asText())));
    return keys;
  }
}
