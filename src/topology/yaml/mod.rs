//! YAML as a tree that remembers its lines, so that every complaint can name one.

mod de;
mod expand;
mod parse;

use std::fmt;
use std::path::Path;

use serde::de::DeserializeOwned;

pub(crate) use expand::Variables;
pub(crate) use parse::parse;

use crate::text::{self, quote};

/// A value, and where it starts.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub line: usize,
    /// In characters, from 0.
    pub column: usize,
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
        Problem { path: path.iter().map(|step| (*step).to_owned()).collect(), ..Problem::at(line, message) }
    }

    /// The first scalar within it that has this text.
    pub fn find(&self, wanted: &str) -> Option<&Node> {
        match &self.value {
            Value::Null => None,
            Value::Scalar { text, .. } => (text == wanted).then_some(self),
            Value::List(items) => items.iter().find_map(|item| item.find(wanted)),
            Value::Map(entries) => entries.iter().find_map(|entry| entry.node.find(wanted)),
        }
    }

    /// The line and the column in `file` of the character of a scalar at this offset, both from 1.
    ///
    /// Quotes, escapes and folding only add characters and change white space, so the rest are found in turn.
    fn place(&self, offset: usize, file: &str) -> (usize, usize) {
        let start = (self.line, self.column + 1);
        let Value::Scalar { text, .. } = &self.value else { return start };
        let lines = file.trim_start_matches('\u{feff}').lines().zip(1..).skip(self.line.saturating_sub(1));
        let all = lines
            .take(text.len() + 2)
            .flat_map(|(text, line)| text.chars().zip(1..).map(move |(c, at)| (c, (line, at))));
        let mut all = all.skip(self.column);
        let mut wanted = text.chars().take(offset + 1).filter(|c| !c.is_whitespace());
        let last = wanted.try_fold(start, |_, wanted| all.find(|(c, _)| *c == wanted).map(|(_, place)| place));
        last.filter(|_| !file.lines().nth(self.line.saturating_sub(1)).is_some_and(|line| line.contains("${")))
            .unwrap_or(start)
    }
}

/// What is wrong, and where.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// 0 until it is known.
    line: usize,
    /// Only a mistake within an expression has one.
    column: Option<usize>,
    path: Vec<String>,
    message: String,
}

impl Problem {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line, column: None, path: Vec::new(), message: message.into() }
    }

    /// The same problem, at an offset within a scalar of this file's text.
    pub fn within(self, scalar: &Node, offset: usize, file: &str) -> Self {
        let (line, column) = scalar.place(offset, file);
        Self { line, column: Some(column), ..self }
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

    /// One line: `FILE:LINE[:COLUMN]: path: message`. With no file it begins at the path.
    pub fn in_file(&self, file: &Path) -> String {
        let column = self.column.map(|column| format!(":{column}")).unwrap_or_default();
        let place = format!("{}:{}{column}: ", file.display(), self.line);
        let place = if file.as_os_str().is_empty() { "" } else { &place };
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

/// Reads a file saved as UTF-8 or UTF-16. The error starts with the file's name.
pub(crate) fn read_file(file: &Path) -> Result<String, String> {
    text::file::read(file).map_err(|why| format!("{}: {why}", file.display()))
}
