//! Tables, counts and colour for text that people read.

use std::io::{self, IsTerminal};

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(in crate::cli) const HEADING: Style = Style::new().bold();
pub(in crate::cli) const FAINT: Style = Style::new().dimmed();
pub(in crate::cli) const GOOD: Style = AnsiColor::Green.on_default();
pub(in crate::cli) const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub(in crate::cli) const BAD: Style = AnsiColor::Red.on_default();
pub(in crate::cli) const PLAIN: Style = Style::new();

/// Text for stdout, coloured if that is a terminal. Other people's words must pass `text::plain` first.
pub(in crate::cli) struct Page {
    pub text: String,
    coloured: bool,
}

impl Page {
    pub fn new() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { text: String::new(), coloured: io::stdout().is_terminal() && !declined }
    }

    pub fn line(&mut self, style: Style, line: &str) {
        let style = if self.coloured { style } else { PLAIN };
        self.text += &format!("{style}{}{style:#}\n", line.trim_end());
    }

    /// Sets what follows apart from what came before, if anything did.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    pub fn heading(&mut self, title: &str) {
        self.gap();
        self.line(HEADING, title);
    }

    /// Indented rows under their column names.
    pub fn table<const N: usize>(&mut self, names: [&str; N], rows: Vec<(Style, [String; N])>) {
        let rows: Vec<_> = [(FAINT, names.map(str::to_owned))].into_iter().chain(rows).collect();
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
pub(in crate::cli) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// A bar for reading this many bytes. It draws only on a terminal.
pub(in crate::cli) fn progress(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
