//! Strict percent-decoding. The `url` crate lets a broken escape through, and mends bad UTF-8.

/// Undoes percent-encoding. `None` if an escape is broken, or the result is not UTF-8.
pub(crate) fn percent_decode(encoded: &str) -> Option<String> {
    let mut parts = encoded.as_bytes().split(|byte| *byte == b'%');
    let mut bytes = parts.next()?.to_vec();
    for part in parts {
        let (escape, rest) = part.split_at_checked(2)?;
        bytes.extend(hex::decode(escape).ok()?);
        bytes.extend(rest);
    }
    String::from_utf8(bytes).ok()
}
