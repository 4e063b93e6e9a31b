package peer;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.security.GeneralSecurityException;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.Signature;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.Map;
import java.util.Random;

/** Measures each Ed25519 library in checks a CPU-second, on messages as long as the job's. */
final class Race {
  private static final int MESSAGES = 64;
  private static final int LENGTH = 700;
  private static final int LAPS = 10;

  private Race() {}

  static void run(double seconds) throws GeneralSecurityException {
    KeyPair pair = KeyPairGenerator.getInstance("Ed25519").generateKeyPair();
    byte[] encoded = pair.getPublic().getEncoded();
    byte[] key = Arrays.copyOfRange(encoded, encoded.length - 32, encoded.length);
    Signature signer = Signature.getInstance("Ed25519");
    signer.initSign(pair.getPrivate());
    byte[][] messages = new byte[MESSAGES][LENGTH];
    byte[][] signatures = new byte[MESSAGES][];
    Random random = new Random(1);
    for (int i = 0; i < MESSAGES; i++) {
      random.nextBytes(messages[i]);
      signer.update(messages[i]);
      signatures[i] = signer.sign();
    }

    Map<Ed25519, Ed25519.Verifier> usable = new EnumMap<>(Ed25519.class);
    for (Ed25519 candidate : Ed25519.values()) {
      try {
        Ed25519.Verifier verifier = candidate.verifier(key);
        if (verifier.verify(messages[0], signatures[1]) || !verifier.verify(messages[0], signatures[0])) {
          throw new GeneralSecurityException("it misjudges a signature");
        }
        usable.put(candidate, verifier);
      } catch (GeneralSecurityException | LinkageError unusable) {
        System.out.println("unusable " + candidate + " " + unusable);
      }
    }

    // They take turns, so a slow spell of the host cannot fall on one alone. The best lap counts.
    Map<Ed25519, Double> best = new EnumMap<>(Ed25519.class);
    for (int lap = 0; lap < LAPS; lap++) {
      for (var entry : usable.entrySet()) {
        best.merge(entry.getKey(), lap(entry.getValue(), messages, signatures, seconds / LAPS), Math::max);
      }
    }
    best.forEach((candidate, rate) -> System.out.println("rate " + candidate + " " + Math.round(rate)));
  }

  private static double lap(Ed25519.Verifier verifier, byte[][] messages, byte[][] signatures, double seconds)
      throws GeneralSecurityException {
    ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    long start = threads.getCurrentThreadCpuTime();
    long checks = 0;
    double spent;
    do {
      for (int i = 0; i < MESSAGES; i++) {
        if (!verifier.verify(messages[i], signatures[i])) {
          throw new GeneralSecurityException("it refuses a right signature");
        }
      }
      checks += MESSAGES;
      spent = (threads.getCurrentThreadCpuTime() - start) / 1e9;
    } while (spent < seconds);
    return checks / spent;
  }
}
