//! Writes JSON again as `json.dumps(json.loads(text), separators=(",", ":"), sort_keys=True)` does.
//!
//! One pass writes each value in its canonical spelling, in the order read, and notes the objects whose members
//! are out of order. Only if there are any does a second pass copy the pieces into place, each once, so the cost
//! is linear however deep the text nests.

use std::cmp::Ordering;
use std::ops::Range;

use super::float::{is_shortest, write_float};
use super::readable::Oddities;
use super::scan::{Scanner, SyntaxError, escape, plain_run};

/// A member in the draft: `"name":value`.
#[derive(Clone, Copy, Debug)]
struct Member {
    start: usize,
    name_end: usize,
    end: usize,
    /// The name has no escapes, so its bytes sort as its code points do.
    plain: bool,
}

/// An object in the draft that must be put in order.
#[derive(Debug)]
struct Unsorted {
    span: Range<usize>,
    /// Its members in `Canonical::sorted`.
    members: Range<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Spelling {
    /// Python's own, which is all ASCII.
    #[default]
    Signed,
    /// With no escape that JSON does not demand, so that a parser can borrow strings.
    Readable(Oddities),
}

/// The writer. It keeps its buffers from one text to the next.
#[derive(Debug, Default)]
pub(crate) struct Canonical {
    draft: Vec<u8>,
    open: Vec<Member>,
    sorted: Vec<Member>,
    unsorted: Vec<Unsorted>,
    result: Vec<u8>,
    spelling: Spelling,
    irregular: bool,
}

impl Canonical {
    pub(super) fn new(spelling: Spelling, capacity: usize) -> Self {
        Self { spelling, draft: Vec::with_capacity(capacity), ..Self::default() }
    }

    /// The canonical form of a text.
    pub fn of(&mut self, text: &str) -> Result<&[u8], SyntaxError> {
        self.write_draft(text)?;
        Ok(self.finish())
    }

    /// Other parsers may refuse the last text, or read it otherwise than Python does.
    pub(super) fn is_irregular(&self) -> bool {
        self.irregular
    }

    pub(super) fn write_draft(&mut self, text: &str) -> Result<(), SyntaxError> {
        self.draft.clear();
        self.open.clear();
        self.sorted.clear();
        self.unsorted.clear();
        let mut scanner = Scanner::new(text.as_bytes());
        self.value(&mut scanner)?;
        scanner.end()
    }

    pub(super) fn finish(&mut self) -> &[u8] {
        if self.unsorted.is_empty() {
            return &self.draft;
        }
        self.unsorted.sort_unstable_by_key(|object| object.span.start);
        let mut result = std::mem::take(&mut self.result);
        result.clear();
        self.arrange(0..self.draft.len(), &mut result);
        self.result = result;
        &self.result
    }

    fn value(&mut self, scanner: &mut Scanner) -> Result<(), SyntaxError> {
        match scanner.peek() {
            Some(b'{') => self.object(scanner),
            Some(b'[') => {
                self.draft.push(b'[');
                let mut more = scanner.open(b'[')?;
                while more {
                    self.value(scanner)?;
                    more = scanner.more(b'[')?;
                    self.draft.extend(more.then_some(b','));
                }
                self.draft.push(b']');
                Ok(())
            }
            Some(b'"') => self.string(scanner).map(drop),
            _ => self.scalar(scanner),
        }
    }

    fn object(&mut self, scanner: &mut Scanner) -> Result<(), SyntaxError> {
        let (start, first) = (self.draft.len(), self.open.len());
        self.draft.push(b'{');
        let mut more = scanner.open(b'{')?;
        while more {
            let start = self.draft.len();
            let plain = self.string(scanner)?;
            let name_end = self.draft.len() - 1;
            scanner.expect(b':')?;
            self.draft.push(b':');
            self.value(scanner)?;
            self.open.push(Member { start, name_end, end: self.draft.len(), plain });
            more = scanner.more(b'{')?;
            self.draft.extend(more.then_some(b','));
        }
        self.draft.push(b'}');
        self.note_order(start, first);
        Ok(())
    }

    /// Closes the object that began at `start` in the draft, whose members are those from `first` on.
    fn note_order(&mut self, start: usize, first: usize) {
        let (draft, members) = (&self.draft, &mut self.open[first..]);
        if !members.is_sorted_by(|a, b| by_name(draft, a, b).is_lt()) {
            // The sort is stable, so the last of a repeated name stays last.
            members.sort_by(|a, b| by_name(draft, a, b));
            let from = self.sorted.len();
            let runs = members.chunk_by(|a, b| draft[a.start..a.name_end] == draft[b.start..b.name_end]);
            self.sorted.extend(runs.filter_map(<[Member]>::last));
            self.irregular |= self.sorted.len() - from < members.len();
            self.unsorted.push(Unsorted { span: start..draft.len(), members: from..self.sorted.len() });
        }
        self.open.truncate(first);
    }

    fn arrange(&self, mut span: Range<usize>, out: &mut Vec<u8>) {
        loop {
            let next = self.unsorted.partition_point(|object| object.span.start < span.start);
            let Some(object) = self.unsorted.get(next).filter(|object| object.span.start < span.end) else {
                return out.extend_from_slice(&self.draft[span]);
            };
            out.extend_from_slice(&self.draft[span.start..=object.span.start]);
            for member in &self.sorted[object.members.clone()] {
                self.arrange(member.start..member.end, out);
                out.push(b',');
            }
            out.pop();
            span.start = object.span.end - 1;
        }
    }

    fn string(&mut self, scanner: &mut Scanner) -> Result<bool, SyntaxError> {
        let (mut rest, plain) = scanner.string()?;
        self.draft.push(b'"');
        while !plain && let Some(special) = copy_plain(rest, &mut self.draft) {
            let (point, len) = if special[0] == b'\\' { escape(special) } else { utf8(special) };
            match (self.spelling, char::from_u32(point)) {
                (Spelling::Readable(_), Some(c @ '\u{7f}'..)) => self.draft.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                (Spelling::Readable(Oddities::Replaced), None) => {
                    self.irregular = true;
                    self.draft.extend("\u{fffd}".bytes());
                }
                _ => write_point(point, &mut self.draft),
            }
            rest = &special[len..];
        }
        if plain {
            self.draft.extend_from_slice(rest);
        }
        self.draft.push(b'"');
        Ok(plain)
    }

    fn scalar(&mut self, scanner: &mut Scanner) -> Result<(), SyntaxError> {
        let (mut text, float) = scanner.scalar()?;
        if float && !is_shortest(text) {
            let number: f64 = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
            if number.is_finite() {
                write_float(number, &mut self.draft);
                return Ok(());
            }
            text = if number < 0.0 { b"-Infinity" } else { b"Infinity" };
        }
        let respelled: Option<&[u8]> = match (text, self.spelling) {
            (b"-0", _) => Some(b"0"),
            (b"NaN" | b"Infinity" | b"-Infinity", Spelling::Readable(Oddities::Replaced)) => Some(b"null"),
            (b"NaN" | b"Infinity", Spelling::Readable(Oddities::Unreadable)) => Some(b"1e999"),
            (b"-Infinity", Spelling::Readable(Oddities::Unreadable)) => Some(b"-1e999"),
            _ => None,
        };
        self.irregular |= respelled.is_some();
        self.draft.extend_from_slice(respelled.unwrap_or(text));
        Ok(())
    }
}

/// Writes a text as one JSON string.
pub(crate) fn quote(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    out.push(b'"');
    while let Some(special) = copy_plain(rest, out) {
        let (point, len) = utf8(special);
        write_point(point, out);
        rest = &special[len..];
    }
    out.push(b'"');
}

/// Copies the leading bytes that need no escape, and gives the rest if there is any.
fn copy_plain<'a>(text: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (plain, rest) = text.split_at(plain_run(text));
    out.extend_from_slice(plain);
    (!rest.is_empty()).then_some(rest)
}

/// The first code point of valid UTF-8, and its length.
fn utf8(text: &[u8]) -> (u32, usize) {
    match text[0].leading_ones() as usize {
        0 => (text[0].into(), 1),
        len => {
            let lead = u32::from(text[0] & (0x7f >> len));
            (text[1..len].iter().fold(lead, |point, byte| point << 6 | u32::from(byte & 0x3f)), len)
        }
    }
}

fn write_point(point: u32, out: &mut Vec<u8>) {
    match point {
        0x22 | 0x5c => out.extend([b'\\', point as u8]),
        0x20..=0x7e => out.push(point as u8),
        8 => out.extend(b"\\b"),
        9 => out.extend(b"\\t"),
        10 => out.extend(b"\\n"),
        12 => out.extend(b"\\f"),
        13 => out.extend(b"\\r"),
        0x10000.. => {
            write_point(0xd800 + ((point - 0x10000) >> 10), out);
            write_point(0xdc00 + (point & 0x3ff), out);
        }
        _ => {
            out.extend(b"\\u");
            out.extend([12, 8, 4, 0].map(|shift| b"0123456789abcdef"[(point >> shift & 15) as usize]));
        }
    }
}

fn by_name(draft: &[u8], a: &Member, b: &Member) -> Ordering {
    let name = |member: &Member| &draft[member.start + 1..member.name_end];
    if a.plain && b.plain { name(a).iter().cmp(name(b)) } else { points(name(a)).cmp(points(name(b))) }
}

/// The code points of a string in the draft. UTF-8 gives its bytes, which sort as its code points do.
fn points(mut text: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let (point, len) = if *text.first()? == b'\\' { escape(text) } else { (text[0].into(), 1) };
        text = &text[len..];
        Some(point)
    })
}
