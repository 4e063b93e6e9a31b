//! YAML as a tree that remembers its lines, so that every complaint can name one.

mod de;
mod expand;
mod parse;

use std::fmt;
use std::path::Path;

use serde::de::DeserializeOwned;

pub(crate) use expand::Variables;
pub(crate) use parse::parse;

use crate::text;

/// A value, and the line on which it starts.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    /// Its type is left to the reader. Where that has no wish, only a `bare` one can be a number or a boolean.
    Scalar {
        text: String,
        bare: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: String,
    pub line: usize,
    pub node: Node,
}

impl Node {
    /// Reads the value as a `T`. A key that a struct does not have is an error, whatever its serde attributes.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        T::deserialize(self).map_err(|problem| problem.or_line(self.line))
    }

    /// The entries of a mapping; none for any other value.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value under a key or a list index, and the line that introduces it.
    pub fn child(&self, step: &str) -> Option<(usize, &Node)> {
        match &self.value {
            Value::List(items) => items.get(step.parse::<usize>().ok()?).map(|item| (item.line, item)),
            _ => self.entries().iter().find(|entry| entry.key == step).map(|entry| (entry.line, &entry.node)),
        }
    }

    /// A complaint about the value at a path, on the line of as much of the path as exists.
    pub fn problem(&self, path: &[&str], message: impl Into<String>) -> Problem {
        let (mut line, mut node) = (self.line, self);
        for step in path {
            let Some(child) = node.child(step) else { break };
            (line, node) = child;
        }
        Problem { line, path: path.iter().map(|step| (*step).to_owned()).collect(), message: message.into() }
    }
}

/// What is wrong, and where.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// 0 until it is known.
    line: usize,
    path: Vec<String>,
    message: String,
}

impl Problem {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line, path: Vec::new(), message: message.into() }
    }

    pub fn line(&self) -> usize {
        self.line
    }

    /// True if all that is wrong is a key of this name, in the mapping that was read.
    pub fn is_unknown_key(&self, key: &str) -> bool {
        self.path.is_empty() && self.message.starts_with(&format!("unknown key {};", quote(key)))
    }

    /// The same problem, seen from the mapping that has it under `key`.
    pub fn under(mut self, key: &str) -> Self {
        self.path.insert(0, key.to_owned());
        self
    }

    /// One line: `FILE:LINE: path: message`. With no file it begins at the path.
    pub fn in_file(&self, file: &Path) -> String {
        let place =
            if file.as_os_str().is_empty() { String::new() } else { format!("{}:{}: ", file.display(), self.line) };
        text::plain(&format!("{place}{self}")).into_owned()
    }

    fn or_line(self, line: usize) -> Self {
        if self.line == 0 { Self { line, ..self } } else { self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // The line already tells a list's items apart.
        let keys = self.path.iter().filter(|step| step.parse::<usize>().is_err());
        let path = keys.map(|key| text::clip(key, 60)).collect::<Vec<_>>().join(".");
        write!(f, "{path}{}{}", if path.is_empty() { "" } else { ": " }, text::clip(&self.message, 1000))
    }
}

impl std::error::Error for Problem {}

/// A user's word, quoted and cut to a length that fits in a message.
pub(crate) fn quote(word: &str) -> String {
    format!("{:?}", text::clip(word, 80))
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

/// Reads a file saved as UTF-8 or UTF-16. The error starts with the file's name.
pub(crate) fn read_file(file: &Path) -> Result<String, String> {
    text::file::read(file).map_err(|why| format!("{}: {why}", file.display()))
}
