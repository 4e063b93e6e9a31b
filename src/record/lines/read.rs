//! Streams record lines from files or standard input.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Line, Parser};
use crate::text::file;

/// Room for the largest record with every byte escaped.
pub(super) const MAX_LINE: usize = 64 << 20;

/// A line that is not a record.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct BadLine {
    pub(crate) file: String,
    pub(crate) line: u64,
    pub(crate) cause: String,
}

/// The record lines of some files, one at a time. It carries on after a bad line, and after a file that fails.
pub struct LineReader {
    waiting: VecDeque<PathBuf>,
    input: Option<Input>,
    file: String,
    line: u64,
    buffer: Vec<u8>,
    parser: Parser,
    read: Arc<AtomicU64>,
    total: Option<u64>,
}

struct Input {
    text: Box<dyn BufRead>,
    line_end: u8,
}

impl LineReader {
    /// Checks that each file is there. No file, or `-`, is standard input. `topic` serves lines that name none.
    pub fn open(files: &[PathBuf], topic: Option<&str>) -> Result<Self, String> {
        let waiting: VecDeque<_> = if files.is_empty() { ["-".into()].into() } else { files.to_vec().into() };
        let mut total = Some(0);
        for path in &waiting {
            let size = if is_stdin(path) { None } else { size_of_file(path)? };
            total = total.zip(size).map(|(total, size)| total + size);
        }
        let (file, parser) = (String::new(), Parser::new(topic));
        Ok(Self { waiting, input: None, file, line: 0, buffer: Vec::new(), parser, read: Arc::default(), total })
    }

    /// The size of all the input, unless some of it is a pipe.
    pub(crate) fn total_bytes(&self) -> Option<u64> {
        self.total
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }

    /// A complaint about the line that was read last.
    pub fn bad(&self, cause: impl Into<String>) -> BadLine {
        BadLine { file: self.file.clone(), line: self.line, cause: cause.into() }
    }

    /// Fills the buffer with the next line, cut just past `MAX_LINE`. False at the end of all input.
    fn next_line(&mut self) -> io::Result<bool> {
        loop {
            // It is put back only after a good read, so a failing file is reported once.
            let mut input = match self.input.take() {
                Some(input) => input,
                None => match self.waiting.pop_front() {
                    Some(path) => self.start(&path).inspect_err(|_| self.line = 1)?,
                    None => return Ok(false),
                },
            };
            self.buffer.clear();
            self.line += 1;
            if input.text.by_ref().take(MAX_LINE as u64 + 1).read_until(input.line_end, &mut self.buffer)? > 0 {
                if self.buffer.pop_if(|last| *last == input.line_end).is_none() && self.buffer.len() > MAX_LINE {
                    input.text.skip_until(input.line_end)?;
                }
                self.input = Some(input);
                return Ok(true);
            }
        }
    }

    fn start(&mut self, path: &Path) -> io::Result<Input> {
        self.file = if is_stdin(path) { "stdin".into() } else { path.display().to_string() };
        self.line = 0;
        let source: Box<dyn Read> = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut text = file::as_utf8(Counted { source, read: self.read.clone() });
        // The first line shows how lines end. Old Macs and their spreadsheets end them with a bare carriage return.
        let mut start = Vec::new();
        text.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut start)?;
        let only_returns = start.windows(3).any(|three| three == b"}\r{");
        Ok(Input {
            text: Box::new(io::Cursor::new(start).chain(text)),
            line_end: if only_returns { b'\r' } else { b'\n' },
        })
    }
}

impl Iterator for LineReader {
    type Item = Result<Line, BadLine>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.next_line() {
                Ok(true) if self.buffer.len() > MAX_LINE => {
                    return Some(Err(self.bad(format!("the line is longer than {} MiB", MAX_LINE >> 20))));
                }
                Ok(true) => {}
                Ok(false) => return None,
                Err(why) => return Some(Err(self.bad(format!("cannot read the file: {why}")))),
            }
            // Files that were joined have a byte order mark in the middle, and DOS tools end one with Ctrl-Z.
            let line = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
            let line = line.strip_suffix(b"\x1a").unwrap_or(line);
            if !line.trim_ascii().is_empty() {
                return Some(self.parser.parse(line).map_err(|cause| self.bad(cause)));
            }
        }
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn size_of_file(path: &Path) -> Result<Option<u64>, String> {
    match path.metadata() {
        Ok(found) if found.is_dir() => Err(format!("{} is a directory, not a file of record lines", path.display())),
        Ok(found) => Ok(found.is_file().then_some(found.len())),
        Err(why) => Err(format!("cannot read {}: {why}", path.display())),
    }
}

struct Counted {
    source: Box<dyn Read>,
    read: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(out)?;
        self.read.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}
