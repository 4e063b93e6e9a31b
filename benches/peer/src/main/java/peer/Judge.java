package peer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;

/** Gives events their verdicts, on one thread. */
final class Judge {
  private static final int MAX_SIGNERS = 256;
  private static final Event.Name[] SIGNED = Arrays.copyOf(Event.Name.values(), Event.Name.signature.ordinal());
  private static final byte[][] LABELS =
      Arrays.stream(SIGNED).map(name -> (name.wire().length() + ":" + name.wire() + "=").getBytes(UTF_8))
          .toArray(byte[][]::new);
  private static final Base64.Encoder ENCODER = Base64.getUrlEncoder().withoutPadding();

  private record Signer(byte[] kid, boolean runner, boolean bridge, Ed25519.Verifier verifier) {}

  private final Trust trust;
  /** By protected header, of which there are as few as keys. */
  private final Map<String, Signer> signers = new HashMap<>();
  private final Canonical canonical = new Canonical();
  private final Buffer text = new Buffer();
  private final MessageDigest sha256;

  Judge(Trust trust) {
    this.trust = trust;
    try {
      sha256 = MessageDigest.getInstance("SHA-256");
    } catch (GeneralSecurityException impossible) {
      throw new IllegalStateException(impossible);
    }
  }

  /** The kid of a verified event, or null for an unverified one. A rejection is thrown. */
  byte[] signer(Event event) throws Unfit {
    byte[] token = event.get(Event.Name.signature);
    if (token == null && trust.mode() == Trust.Mode.require && event.type != Event.Type.FRAME) {
      throw new Unfit("unsigned", "the event has no signature");
    }
    if (token == null || trust.mode() == Trust.Mode.none) {
      return null;
    }
    String jws = new String(token, ISO_8859_1);
    int dots = jws.indexOf("..");
    try {
      if (dots > 0) {
        Signer signer = signerOf(jws.substring(0, dots));
        byte[] signature = Base64.getUrlDecoder().decode(jws.substring(dots + 2));
        byte[] payload = ENCODER.encode(canonicalString(event));
        byte[] message = text.clear().put(token, 0, dots + 1).put(payload).copy();
        if (signature.length == 64 && signer.verifier.verify(message, signature)) {
          boolean ofGroup = event.type == Event.Type.STARTED || event.type == Event.Type.COMPLETED;
          if (event.type != Event.Type.OTHER && !(ofGroup ? signer.bridge : signer.runner)) {
            throw new Unfit("wrong_role", "the key may not sign this type");
          }
          return signer.kid;
        }
      }
    } catch (IllegalArgumentException | IOException | GeneralSecurityException unreadable) {
      // A verifier that threw may still hold the message.
      signers.clear();
    }
    throw new Unfit("bad_signature", "the signature does not match the event");
  }

  private Signer signerOf(String header) throws Unfit, IOException, GeneralSecurityException {
    Signer signer = signers.get(header);
    if (signer != null) {
      return signer;
    }
    JsonNode fields = Event.JSON.readTree(Base64.getUrlDecoder().decode(header));
    if (!fields.path("alg").asText().equals("EdDSA")) {
      throw new Unfit("bad_signature", "alg is not EdDSA");
    }
    boolean implied = !fields.has("kid") && trust.keys().size() == 1;
    String kid = implied ? trust.keys().keySet().iterator().next() : fields.path("kid").asText();
    byte[] key = trust.keys().get(kid);
    if (key == null) {
      throw new Unfit("unknown_key", "the key file lacks the kid");
    }
    if (signers.size() >= MAX_SIGNERS) {
      signers.clear();
    }
    signer =
        new Signer(
            kid.getBytes(UTF_8),
            trust.runners().contains(kid),
            trust.bridges().contains(kid),
            trust.ed25519().verifier(key));
    signers.put(header, signer);
    return signer;
  }

  private byte[] canonicalString(Event event) {
    text.clear();
    for (Event.Name name : SIGNED) {
      byte[] value = event.get(name);
      if (value != null) {
        int codePoints = 0;
        for (byte unit : value) {
          codePoints += (unit & 0xc0) == 0x80 ? 0 : 1;
        }
        text.put(LABELS[name.ordinal()]).decimal(codePoints).put(':').put(value).put('\n');
      }
    }
    Buffer data = canonical.of(event.get(Event.Name.datacontenttype), event.data);
    sha256.update(data.bytes, 0, data.length);
    text.ascii("10:datadigest=71:sha256:");
    for (byte octet : sha256.digest()) {
      text.hex(octet);
    }
    return text.copy();
  }
}
