//! Prints a record as a record line.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use foldhash::HashMap;

use crate::record::Record;

/// Writes one line. `own` says that the value is JSON that tidemark wrote, which is printed as it stands.
///
/// The line is always valid JSON, so bytes that are not UTF-8 show as U+FFFD. Such a key, value or header
/// value is also given exactly, in `key_base64`, `payload_base64` or `headers_base64`.
pub(crate) fn write(out: &mut impl Write, topic: &str, record: &Record, own: bool) -> io::Result<()> {
    write_fields(out, topic, record, own)?;
    out.write_all(b"}\n")
}

/// Writes a record in a binary format, and beside it what its key and its value mean.
pub(crate) fn write_decoded(out: &mut impl Write, topic: &str, record: &Record, decoded: &Record) -> io::Result<()> {
    write_fields(out, topic, record, false)?;
    let text = |bytes: Option<&[u8]>| serde_json::Value::from(bytes.map(String::from_utf8_lossy));
    let value = decoded.json().unwrap_or_else(|_| text(decoded.value()));
    writeln!(out, ",\"decoded\":{}}}", serde_json::json!({"key": text(decoded.key()), "value": value}))
}

fn write_fields(out: &mut impl Write, topic: &str, record: &Record, own: bool) -> io::Result<()> {
    out.write_all(b"{\"topic\":")?;
    string(out, Some(topic.as_bytes()))?;
    if let Some(timestamp) = record.timestamp {
        write!(out, ",\"ts\":{timestamp}")?;
    }
    out.write_all(b",\"key\":")?;
    string(out, record.key.as_deref())?;
    if let Some(key) = record.key().filter(|key| str::from_utf8(key).is_err()) {
        write!(out, ",\"key_base64\":\"{}\"", STANDARD.encode(key))?;
    }
    out.write_all(b",\"headers\":{")?;
    let last: HashMap<&[u8], usize> = record.headers.iter().enumerate().map(|(at, (name, _))| (&**name, at)).collect();
    let counting = record.headers.iter().enumerate().filter(|(at, (name, _))| last[&**name] == *at);
    for (written, (_, (name, value))) in counting.clone().enumerate() {
        out.write_all(if written == 0 { b"" } else { b"," })?;
        string(out, Some(name))?;
        out.write_all(b":")?;
        string(out, value.as_deref())?;
    }
    let binary = counting.filter_map(|(_, (name, value))| {
        Some((name, value.as_deref().filter(|value| str::from_utf8(value).is_err())?))
    });
    for (written, (name, value)) in binary.enumerate() {
        out.write_all(if written == 0 { b"},\"headers_base64\":{" } else { b"," })?;
        string(out, Some(name))?;
        write!(out, ":\"{}\"", STANDARD.encode(value))?;
    }
    out.write_all(b"},\"payload\":")?;
    match record.value.as_deref() {
        Some(json @ [b'{' | b'[', ..]) if own && !json.contains(&b'\n') => out.write_all(json)?,
        Some(value) if str::from_utf8(value).is_err() => {
            string(out, Some(value))?;
            write!(out, ",\"payload_base64\":\"{}\"", STANDARD.encode(value))?;
        }
        value => string(out, value)?,
    }
    Ok(())
}

fn string(out: &mut impl Write, bytes: Option<&[u8]>) -> io::Result<()> {
    Ok(serde_json::to_writer(out, &bytes.map(String::from_utf8_lossy))?)
}
