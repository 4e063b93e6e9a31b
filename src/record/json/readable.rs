//! Gives a parser one text for all those that share a signature.

use super::canonical::{Canonical, Spelling};
use super::scan::SyntaxError;

/// What becomes of the values that Python reads and standard JSON lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Oddities {
    /// A number that is not finite is `null`, and a lone surrogate is U+FFFD.
    Replaced,
    /// They are written so that `serde_json` can pass over them, and fails only on a value that holds one.
    Unreadable,
}

/// JSON that means what Python takes the text to mean, with sorted keys and no white space.
///
/// If the text is not signed and any parser would read it as Python does, it is left as it is, and this gives `None`.
pub(crate) fn readable(text: &str, is_signed: bool, oddities: Oddities) -> Result<Option<String>, SyntaxError> {
    let mut writer = Canonical::new(Spelling::Readable(oddities), text.len());
    writer.write_draft(text)?;
    let written = match (writer.is_irregular(), oddities) {
        (false, _) if !is_signed => return Ok(None),
        // Names that differ only in lone surrogates become one, and the signed order must decide which counts.
        (true, Oddities::Replaced) => writer.of(&String::from_utf8_lossy(Canonical::default().of(text)?))?,
        _ => writer.finish(),
    };
    Ok(Some(String::from_utf8_lossy(written).into_owned()))
}
