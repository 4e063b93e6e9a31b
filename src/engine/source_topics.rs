//! The topics that one source reads: some by name, or all whose names fit a pattern.

use std::fmt;
use std::sync::Arc;

use regex_automata::meta::Regex;

#[derive(Clone, Debug, Default)]
pub(crate) struct SourceTopics {
    pub names: Vec<Arc<str>>,
    pattern: Option<(String, Regex)>,
}

impl SourceTopics {
    pub fn named<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        Self { names: names.into_iter().map(|name| name.as_str().into()).collect(), pattern: None }
    }

    /// Those whose whole name fits a regular expression.
    pub fn matching(pattern: &str) -> Result<Self, String> {
        let compile = |text: &str| {
            Regex::new(text).map_err(|why| why.syntax_error().map_or_else(|| why.to_string(), ToString::to_string))
        };
        // Alone first, or a bracket of its own could close the one around it.
        let whole = compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")))?;
        Ok(Self { names: Vec::new(), pattern: Some((pattern.to_owned(), whole)) })
    }

    pub fn pattern(&self) -> Option<&str> {
        self.pattern.as_ref().map(|(text, _)| text.as_str())
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|(_, regex)| regex.is_match(topic))
    }

    /// What the name of every topic that fits the pattern begins with. It may be empty.
    pub fn prefix(&self) -> Option<String> {
        let text = self.pattern()?;
        let (mut rest, mut prefix) =
            (if text.contains('|') { "" } else { text.trim_start_matches('^') }, String::new());
        loop {
            let plain = || {
                rest.split_at_checked(1)
                    .filter(|(c, _)| c.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c)))
            };
            match rest.strip_prefix("\\.").map(|after| (".", after)).or_else(plain) {
                Some((c, after)) if !after.starts_with(['*', '?', '{']) => (prefix, rest) = (prefix + c, after),
                _ => return Some(prefix),
            }
        }
    }
}

/// The names, or the pattern.
impl fmt::Display for SourceTopics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.pattern().unwrap_or(&self.names.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_fits_whole_names_and_its_prefix_is_of_all_that_fit() {
        let topics = |pattern| SourceTopics::matching(pattern).unwrap();
        assert_eq!(
            ["in-a", "in", "x-in-a", "b", "bb"].map(|it| topics("in-.+|b").matches(it)),
            [true, false, false, true, false]
        );
        let prefixes =
            [r"^t\.a-[0-9]+", "ab?c", "a.b", "a|b", "(?i)a"].map(|pattern| topics(pattern).prefix().unwrap());
        assert_eq!(prefixes, ["t.a-", "a", "a", "", ""]);
        assert!(SourceTopics::matching("a)|(b").is_err());
    }
}
