package peer;

import java.time.Duration;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Five of Nexmark's queries in the DSL. Only binary numbers and the fields that are used cross an internal topic.
 *
 * <p>A backlog's partitions meet in any order behind a repartition, so the grace is longer than the input.
 */
final class Nexmark {
  private static final Duration GRACE = Duration.ofHours(1);
  private static final Duration TEN_SECONDS = Duration.ofSeconds(10);
  private static final Set<String> STATES = Set.of("or", "id", "ca");
  private static final long BILLION = 1_000_000_000;
  private static final byte[] NOTHING = {};
  private static final Serde<Long> NUMBER = Serdes.Long();
  private static final Serde<String> TEXT = Serdes.String();

  private final StreamsBuilder builder = new StreamsBuilder();
  private final String application;
  private final String query;
  private final Runnable onRecord;

  Nexmark(Properties settings, Runnable onRecord) {
    application = settings.getProperty("application.id");
    query = settings.getProperty("job.query");
    this.onRecord = onRecord;
  }

  Topology topology() {
    KStream<String, String> results =
        switch (query) {
          case "q2" -> chosenBids();
          case "q3" -> localSellers();
          case "q5" -> hotItems();
          case "q8" -> newSellers();
          case "q11" -> sessions();
          default -> throw new IllegalArgumentException("unknown query: " + query);
        };
    results.to(application + "-" + Job.LEDGER, Produced.with(TEXT, TEXT));
    return builder.build();
  }

  private KStream<String, Row> read(String topic) {
    return builder
        .stream(application + "-" + topic, Consumed.with(TEXT, Serdes.ByteArray()))
        .mapValues(
            json -> {
              onRecord.run();
              return Row.of(json);
            });
  }

  private KStream<String, String> chosenBids() {
    return read("bids")
        .filter((key, bid) -> bid.auction % 123 == 0)
        .mapValues(bid -> "{\"auction\":" + bid.auction + ",\"price\":" + bid.price + "}");
  }

  private KStream<String, String> localSellers() {
    KStream<Long, String> sellers =
        read("persons")
            .filter((key, person) -> STATES.contains(person.state))
            .map(
                (key, it) ->
                    KeyValue.pair(
                        it.id, Row.field("name", it.name) + Row.field("city", it.city) + Row.field("state", it.state)));
    KStream<Long, Long> offers =
        read("auctions").filter((key, it) -> it.category == 10).map((key, it) -> KeyValue.pair(it.seller, it.id));
    return sellers
        .join(
            offers,
            (seller, auction) -> "{" + seller + "\"auction\":" + auction + "}",
            JoinWindows.ofTimeDifferenceAndGrace(Duration.ofHours(1), GRACE),
            StreamJoined.with(NUMBER, TEXT, NUMBER))
        .selectKey((seller, result) -> seller.toString());
  }

  /** The best so far follows each update of a count, which spares it holding those back until their window closes. */
  private KStream<String, String> hotItems() {
    return group(read("bids").map((key, bid) -> KeyValue.pair(bid.auction, NOTHING)))
        .windowedBy(TimeWindows.ofSizeAndGrace(TEN_SECONDS, GRACE).advanceBy(Duration.ofSeconds(2)))
        .count()
        .toStream()
        .filter((window, bids) -> window.key() < BILLION / 4)
        .map((window, bids) -> KeyValue.pair(window.window().start(), bids * BILLION + window.key()))
        .groupByKey(Grouped.with(NUMBER, NUMBER))
        .reduce(Math::max, Materialized.<Long, Long, KeyValueStore<Bytes, byte[]>>with(NUMBER, NUMBER))
        .toStream()
        .map(
            (start, top) ->
                KeyValue.pair(
                    start.toString(),
                    "{\"start\":" + start + ",\"auction\":" + top % BILLION + ",\"bids\":" + top / BILLION + "}"));
  }

  /** A person comes before the window's other records or among them, so one row a window has both. */
  private KStream<String, String> newSellers() {
    KStream<Long, String> joined = read("persons").map((key, it) -> KeyValue.pair(it.id, Row.field("name", it.name)));
    KStream<Long, String> opened = read("auctions").map((key, it) -> KeyValue.pair(it.seller, "+"));
    KTable<Windowed<Long>, String> seen =
        joined
            .merge(opened)
            .groupByKey(Grouped.with(NUMBER, TEXT))
            .windowedBy(TimeWindows.ofSizeAndGrace(TEN_SECONDS, GRACE))
            .reduce(Nexmark::both, Materialized.with(NUMBER, TEXT));
    // Only what passes this filter moves on the time by which windows close.
    return closed(seen.filter((window, row) -> window.key() > BILLION / 4 || row.length() > 1 && row.startsWith("+")))
        .map(
            (window, row) ->
                KeyValue.pair(
                    window.key().toString(),
                    "{" + row.substring(1) + "\"id\":" + window.key() + ",\"start\":" + window.window().start() + "}"));
  }

  /** A plus if either has opened an auction, and then the name if either has that. */
  private static String both(String old, String more) {
    if (more.equals("+")) {
      return old.startsWith("+") ? old : "+" + old;
    }
    return old + more;
  }

  private KStream<String, String> sessions() {
    KTable<Windowed<Long>, Long> counts =
        group(read("bids").map((key, bid) -> KeyValue.pair(bid.bidder, NOTHING)))
            .windowedBy(SessionWindows.ofInactivityGapAndGrace(TEN_SECONDS, GRACE))
            .count();
    return closed(counts)
        .map(
            (session, bids) ->
                KeyValue.pair(
                    session.key().toString(),
                    "{\"bidder\":" + session.key() + ",\"bids\":" + bids + ",\"start\":" + session.window().start()
                        + ",\"end\":" + session.window().end() + "}"));
  }

  private static KGroupedStream<Long, byte[]> group(KStream<Long, byte[]> records) {
    return records.groupByKey(Grouped.with(NUMBER, Serdes.ByteArray()));
  }

  private static <V> KStream<Windowed<Long>, V> closed(KTable<Windowed<Long>, V> windows) {
    return windows
        .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
        .toStream()
        .filter((window, row) -> row != null);
  }
}
