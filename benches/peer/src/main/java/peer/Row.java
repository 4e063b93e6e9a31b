package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;

/** The fields of a Nexmark event that any query reads. */
final class Row {
  private static final JsonFactory JSON = new JsonFactory();

  long id;
  long auction;
  long bidder;
  long price;
  long seller;
  long category;
  String name;
  String city;
  String state;

  /** Streams through the JSON, and makes nothing of the other fields. */
  static Row of(byte[] json) {
    Row row = new Row();
    try (JsonParser parser = JSON.createParser(json)) {
      parser.nextToken();
      while (parser.nextToken() == JsonToken.FIELD_NAME) {
        String field = parser.currentName();
        parser.nextToken();
        switch (field) {
          case "id" -> row.id = parser.getLongValue();
          case "auction" -> row.auction = parser.getLongValue();
          case "bidder" -> row.bidder = parser.getLongValue();
          case "price" -> row.price = parser.getLongValue();
          case "seller" -> row.seller = parser.getLongValue();
          case "category" -> row.category = parser.getLongValue();
          case "name" -> row.name = parser.getText();
          case "city" -> row.city = parser.getText();
          case "state" -> row.state = parser.getText();
          default -> parser.skipChildren();
        }
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    return row;
  }

  /** A JSON object's field of text, with a comma after it. */
  static String field(String name, String text) {
    return new String(new Buffer().put('"').ascii(name).ascii("\":").quoted(text.getBytes(UTF_8)).put(',').copy(), UTF_8);
  }
}
