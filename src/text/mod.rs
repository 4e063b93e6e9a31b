//! Text: reading it from files and URLs, and keeping other people's from acting on a terminal or a log.

mod advice;
pub(crate) mod file;
mod page;
mod percent;

use std::borrow::Cow;

pub(crate) use advice::{advice, nearest, quote};
pub use file::decode;
pub use page::{Page, Tone, count};
pub(crate) use percent::percent_decode;

/// The text on one line, with control characters and those that reorder or hide text written as escapes.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.chars().any(acts) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if acts(c) { plain.extend(c.escape_default()) } else { plain.push(c) }
    }
    plain.into()
}

/// True for a character that does something rather than shows something.
pub fn acts(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// At most `max` bytes of the text, ending in an ellipsis if it was cut.
pub fn clip(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(max.saturating_sub('…'.len_utf8()))]).into()
}

/// A number as 16 digits, which sort as numbers do. It is several times as quick as `format!`.
pub(crate) fn hex_digits(number: u64, room: &mut [u8; 16]) -> &str {
    hex::encode_to_slice(number.to_be_bytes(), room).expect("8 bytes are 16 digits");
    str::from_utf8(room).expect("digits are text")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_visible() {
        assert_eq!(plain("a\u{1b}[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }

    #[test]
    fn clipping_keeps_whole_characters() {
        assert_eq!(clip("ééééé", 8), "éé…");
    }
}
