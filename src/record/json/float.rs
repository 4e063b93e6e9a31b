//! Spells a double as Python does.

/// True for a decimal that Python writes just so. Up to 15 digits survive a double, so no shorter form exists.
pub(super) fn is_shortest(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    digits.len() <= 16
        && !digits.iter().any(|byte| matches!(byte, b'e' | b'E'))
        && !digits.starts_with(b"0.0000")
        && (!digits.ends_with(b"0") || digits.ends_with(b".0"))
}

/// Writes a finite double as Python's `repr` does.
pub(super) fn write_float(number: f64, out: &mut Vec<u8>) {
    // Of two shortest forms that are equally near, Python and serde_json take the even one, and `{:e}` does not.
    let shortest = serde_json::Value::from(number.abs()).to_string();
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((&shortest, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let significant = all.trim_start_matches('0');
    // The number is 0.DIGITS times ten to the power of `point`.
    let point = exponent.parse().unwrap_or(0) + significant.len() as i32 - fraction.len() as i32;
    let digits = significant.trim_end_matches('0');
    let places = point.unsigned_abs() as usize;
    let text = match point {
        _ if digits.is_empty() => "0.0".to_owned(),
        -3..=0 => format!("0.{}{digits}", "0".repeat(places)),
        1..=16 if places >= digits.len() => format!("{digits:0<places$}.0"),
        1..=16 => format!("{}.{}", &digits[..places], &digits[places..]),
        _ if digits.len() == 1 => format!("{digits}e{:+03}", point - 1),
        _ => format!("{}.{}e{:+03}", &digits[..1], &digits[1..], point - 1),
    };
    out.extend(number.is_sign_negative().then_some(b'-'));
    out.extend_from_slice(text.as_bytes());
}
