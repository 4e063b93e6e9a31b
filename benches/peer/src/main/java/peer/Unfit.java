package peer;

/** Why a record becomes a dead letter. It has no stack trace, so it is cheap to throw. */
final class Unfit extends Exception {
  private static final long serialVersionUID = 1;

  final String reason;

  Unfit(String reason, String detail) {
    super(detail, null, false, false);
    this.reason = reason;
  }

  static Unfit malformed(String detail) {
    return new Unfit("malformed", detail);
  }
}
