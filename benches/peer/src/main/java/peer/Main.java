package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;

/**
 * Obeys one command a line on stdin and answers on stdout, so that one warm JVM can run many jobs.
 *
 * <pre>
 * race SECONDS         "rate NAME CHECKS_PER_SECOND" for each Ed25519 library, then "done"
 * vectors NAME FOLDER  "done" if every signature vector gets its verdict with that library
 * run FILE             starts the job that a properties file describes: "done", and "working" at its first record
 * stop                 closes the job and leaves its consumer group: "done"
 * </pre>
 */
public final class Main {
  private Main() {}

  public static void main(String[] args) {
    int status = 0;
    try (BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      obey(commands);
    } catch (Exception failure) {
      failure.printStackTrace();
      status = 1;
    }
    System.exit(status);
  }

  private static void obey(BufferedReader commands) throws Exception {
    KafkaStreams job = null;
    for (String line = commands.readLine(); line != null; line = commands.readLine()) {
      String[] words = line.split(" ", 2);
      switch (words[0]) {
        case "race" -> Race.run(Double.parseDouble(words[1]));
        case "vectors" -> {
          String[] rest = words[1].split(" ", 2);
          Vectors.check(Ed25519.valueOf(rest[0]), Path.of(rest[1]));
        }
        case "run" -> {
          Properties settings = new Properties();
          try (BufferedReader file = Files.newBufferedReader(Path.of(words[1]))) {
            settings.load(file);
          }
          job = Job.create(settings, () -> System.out.println("working"));
          job.start();
        }
        case "stop" -> {
          job.close(
              CloseOptions.timeout(Duration.ofMinutes(2))
                  .withGroupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
          job = null;
        }
        default -> throw new IllegalArgumentException("unknown command: " + line);
      }
      System.out.println("done");
    }
  }
}
