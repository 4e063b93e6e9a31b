//! What a step works out of each record.

use std::sync::Arc;

use tidemark::{Expression, Forward, Incoming, Reason, Row, Span, Unfit, Value};

/// The longest key that a processor can have.
const MAX_KEY: usize = 1_024;

pub(crate) type Reader<T> = Arc<dyn Fn(&Incoming) -> Result<Reading<T>, Unfit> + Send + Sync>;

pub(crate) struct Reading<T> {
    pub value: T,
    /// It rests on nothing but what a signature covers, so a result may keep the record's verdict.
    pub is_covered: bool,
}

/// Reads what `read` makes of an expression.
pub(super) fn reader<T>(
    expression: Expression,
    read: impl Fn(&Expression, &Incoming) -> Result<T, Unfit> + Send + Sync + 'static,
) -> Reader<T> {
    Arc::new(move |incoming| {
        Ok(Reading { value: read(&expression, incoming)?, is_covered: expression.is_covered(incoming) })
    })
}

/// Sends the record on as it is, but unverified if the choice was not covered.
pub(super) fn pass(incoming: &Incoming, port: &str, is_covered: bool, out: &mut Forward) {
    if is_covered || !incoming.verdict().is_verified() {
        out.pass(port)
    } else {
        out.emit_row(port, incoming.row(), false)
    }
}

/// True if the record deletes a row of a table. No expression is evaluated for it.
pub(super) fn is_deletion(incoming: &Incoming, is_table: bool) -> Result<bool, Unfit> {
    Ok(is_table && incoming.value()?.is_null())
}

/// The name under which a row's state is kept, and looked up. `what` says where the key comes from.
pub(super) fn state_key(key: &Value, what: &str) -> Result<String, Unfit> {
    if key.is_null() {
        return Err(Unfit::new(Reason::Expression, "it is null, so there is no row for it").of(what));
    }
    match key.key_text() {
        text if text.len() > MAX_KEY => {
            Err(Unfit::new(Reason::TooLarge, format!("it has {} bytes; the limit is {MAX_KEY}", text.len())).of(what))
        }
        text => Ok(stored_key(text)),
    }
}

/// The window of a table's row, if the table has a row for each key and window.
pub(super) fn span(incoming: &Incoming, is_windowed: bool) -> Option<Span> {
    is_windowed.then(|| Span::of(incoming.record())).flatten()
}

/// As `state_key`, for a table's row. That of a window is `KEY@START/END`.
pub(super) fn row_key(key: &Value, span: Option<Span>, what: &str) -> Result<String, Unfit> {
    let whole = span.filter(|_| !key.is_null()).map(|span| Value::from(format!("{}@{span}", key.key_text())));
    state_key(whole.as_ref().unwrap_or(key), what)
}

pub(super) fn in_window(row: Row, span: Option<Span>) -> Row {
    span.into_iter().flat_map(Span::headers).fold(row, |row, (name, value)| row.with_header(name, &value))
}

/// The [place](Row::placed) of what a step makes for a key.
pub(super) fn place(step: &str, key: &str) -> String {
    match key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@/-_.:".contains(&byte)) {
        true => [step, " ", key].concat(),
        false => format!("{step} {}", key.escape_debug()),
    }
}

/// A processor's key cannot be empty, and some that begin with U+FFFF are reserved.
pub(crate) fn stored_key(text: String) -> String {
    if text.is_empty() || text.starts_with('\u{ffff}') { format!("\u{ffff}-{text}") } else { text }
}
