//! Words for a message about a name that is not known.

use super::clip;

/// A user's word, quoted and cut to a length that fits in a message.
pub(crate) fn quote(word: &str) -> String {
    format!("{:?}", clip(word, 80))
}

/// The choice that `word` is probably a slip for.
pub(crate) fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let near = choices.iter().filter(|choice| choice.len() <= 256 && choice.len().abs_diff(word.len()) <= 2);
    let (slips, choice) = near.map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), *choice)).min()?;
    (slips <= 2 && slips * 3 <= choice.len()).then_some(choice)
}

/// What to write in place of `word`.
pub(crate) fn advice(word: &str, choices: &[&str]) -> String {
    match nearest(word, choices) {
        Some(choice) => format!("did you mean {choice}?"),
        None if choices.is_empty() => "there is nothing to choose from here".into(),
        None => format!("use one of: {}", choices.join(", ")),
    }
}
