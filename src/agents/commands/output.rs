//! Writes results to stdout and notices to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::agents::lanes::events::{Digest, Seq};
use crate::agents::render::{Style, render};
use tidemark::text;

/// Prints a command's whole result. A reader that has gone changes nothing, least of all the exit code.
pub(super) fn print(result: &str) -> io::Result<()> {
    match io::stdout().write_all(result.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(super) fn print_json(result: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string(result)? + "\n"))
}

/// One line on stderr.
pub(super) fn notice(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::plain(&line.to_string()));
}

/// Seqs in rising order, with runs joined: `3, 5 to 9`.
pub(super) fn ranges(seqs: &[Seq]) -> String {
    let range = |run: &[Seq]| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    };
    seqs.chunk_by(|a, b| a.next() == *b).map(range).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DigestFormat {
    /// For a terminal
    Text,
    /// For a page or a prompt
    #[value(alias = "md")]
    Markdown,
    /// For programs, one digest a line
    Json,
}

/// Prints digests one after the other.
pub(super) struct Printer {
    format: DigestFormat,
    pub printed: u64,
}

impl Printer {
    pub fn new(format: DigestFormat) -> Self {
        Self { format, printed: 0 }
    }

    pub fn print(&mut self, digest: &Digest) -> io::Result<()> {
        let gap = if self.printed > 0 { "\n" } else { "" };
        self.printed += 1;
        let page = match self.format {
            DigestFormat::Text => gap.to_owned() + &render(digest, Style::Text),
            DigestFormat::Markdown => gap.to_owned() + &render(digest, Style::Markdown),
            DigestFormat::Json => serde_json::to_string(digest)? + "\n",
        };
        io::stdout().write_all(page.as_bytes())
    }
}
