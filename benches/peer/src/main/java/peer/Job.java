package peer;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.state.Stores;

/**
 * The topology and its tuning. Settings that start with "job." describe the job, and the others go to Kafka Streams.
 *
 * <p>It uses the Processor API, which has fewer nodes between source and sink than the DSL. Its repartition topic,
 * APPLICATION-facts, must exist, like its sinks.
 */
final class Job {
  static final String FACTS = "facts";
  static final String DEAD_LETTERS = "dead-letters";
  static final String LEDGER = "ledger";
  static final String WAKES = "wakes";
  static final String STORE = "groups";

  private Job() {}

  static KafkaStreams create(Properties settings, Runnable onFirstRecord) throws IOException {
    AtomicBoolean begun = new AtomicBoolean();
    Runnable onRecord =
        () -> {
          if (!begun.get() && !begun.getAndSet(true)) {
            onFirstRecord.run();
          }
        };
    Topology topology =
        settings.containsKey("job.query") ? new Nexmark(settings, onRecord).topology() : groups(settings, onRecord);

    Properties config = tuning();
    settings.stringPropertyNames().stream()
        .filter(name -> !name.startsWith("job."))
        .forEach(name -> config.setProperty(name, settings.getProperty(name)));
    KafkaStreams streams = new KafkaStreams(topology, config);
    streams.setStateListener(
        (now, before) -> {
          if (now == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    return streams;
  }

  private static Topology groups(Properties settings, Runnable onRecord) throws IOException {
    String application = settings.getProperty("application.id");
    Trust trust =
        new Trust(
            Trust.Mode.valueOf(settings.getProperty("job.trust")),
            Ed25519.valueOf(settings.getProperty("job.ed25519")),
            Trust.readKeys(Path.of(settings.getProperty("job.keys"))),
            List.of(settings.getProperty("job.runners").split(",")),
            List.of(settings.getProperty("job.bridges").split(",")));
    ByteArrayDeserializer in = new ByteArrayDeserializer();
    ByteArraySerializer out = new ByteArraySerializer();
    return new Topology()
        .addSource("responses", in, in, settings.getProperty("job.source").split(","))
        .addProcessor("ingest", () -> new Ingest(trust, onRecord), "responses")
        .addSink(FACTS, application + "-" + FACTS, out, out, "ingest")
        .addSink(DEAD_LETTERS, application + "-" + DEAD_LETTERS, out, out, "ingest")
        .addSource("repartitioned", in, in, application + "-" + FACTS)
        .addProcessor("groups", () -> new Groups(application), "repartitioned")
        .addStateStore(
            // The cache folds a group's many updates in one commit into one write and one changelog record.
            Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray())
                .withCachingEnabled(),
            "groups")
        .addSink(LEDGER, application + "-" + LEDGER, out, out, "groups")
        .addSink(WAKES, application + "-" + WAKES, out, out, "groups");
  }

  private static Properties tuning() {
    Properties config = new Properties();
    config.setProperty("processing.guarantee", "exactly_once_v2");
    config.setProperty("num.stream.threads", "2");
    config.setProperty("statestore.cache.max.bytes", Integer.toString(16 << 20));
    config.setProperty("rocksdb.config.setter", Rocks.class.getName());
    // No task need wait for its other input, since no grace is short.
    config.setProperty("max.task.idle.ms", "-1");
    config.setProperty("enable.metrics.push", "false");
    config.setProperty("producer.batch.size", Integer.toString(256 << 10));
    config.setProperty("producer.send.buffer.bytes", "-1");
    config.setProperty("consumer.receive.buffer.bytes", "-1");
    config.setProperty("consumer.fetch.max.bytes", Integer.toString(8 << 20));
    config.setProperty("consumer.check.crcs", "false");
    config.setProperty("restore.consumer.max.poll.records", "20000");
    config.setProperty("restore.consumer.fetch.max.wait.ms", "20");
    // The default of 100 ms would be spent in each retry of a new transaction or of finding a coordinator.
    config.setProperty("retry.backoff.ms", "10");
    config.setProperty("consumer.heartbeat.interval.ms", "500");
    return config;
  }
}
