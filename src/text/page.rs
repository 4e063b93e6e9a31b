//! Tables, counts and colour for text that people read.

use std::fmt;
use std::io::{self, IsTerminal};

use clap::builder::styling::{AnsiColor, Style};

/// How a line is coloured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tone {
    /// Not at all.
    Plain,
    /// Bold.
    Heading,
    /// Dimmed.
    Faint,
    /// Green.
    Good,
    /// Yellow.
    Notable,
    /// Red.
    Bad,
}

/// Text for stdout, coloured if that is a terminal. Other people's words must pass [`plain`](super::plain) first.
#[derive(Debug)]
pub struct Page {
    pub(crate) text: String,
    coloured: bool,
}

impl Default for Page {
    fn default() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { text: String::new(), coloured: io::stdout().is_terminal() && !declined }
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Page {
    /// Adds a line.
    pub fn line(&mut self, tone: Tone, line: &str) {
        let style = match if self.coloured { tone } else { Tone::Plain } {
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Notable => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        self.text += &format!("{style}{}{style:#}\n", line.trim_end());
    }

    /// Sets what follows apart from what came before, if anything did.
    pub(crate) fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// Begins a section.
    pub fn heading(&mut self, title: &str) {
        self.gap();
        self.line(Tone::Heading, title);
    }

    /// Indented rows under their column names. A column that is empty in every row is left out.
    pub fn table<const N: usize>(&mut self, names: [&str; N], rows: Vec<(Tone, [String; N])>) {
        let rows: Vec<_> = [(Tone::Faint, names.map(str::to_owned))].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|(_, row)| row[column].chars().count()).max().unwrap_or(0);
        let is_used = |column: &usize| rows[1..].iter().any(|(_, row)| !row[*column].is_empty());
        let columns: Vec<_> = (0..N).filter(is_used).map(|column| (column, width(column))).collect();
        for (style, row) in &rows {
            let cells: String = columns.iter().map(|&(column, width)| format!("  {:width$}", row[column])).collect();
            self.line(*style, &cells);
        }
    }
}

/// A number and a regular noun, such as `1 record` or `12,000 records`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}
