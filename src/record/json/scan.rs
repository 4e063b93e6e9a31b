//! Splits JSON text into values without copying it.

use std::borrow::Cow;
use std::fmt;

/// How deep arrays and objects may nest. Python gives up at about the same depth.
pub(super) const MAX_DEPTH: usize = 1_000;

/// Why a text is not JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyntaxError {
    /// The byte at this index cannot stand there.
    Unexpected(usize),
    CutShort,
    TooDeep,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unexpected(at) => write!(f, "not JSON at byte {}", at + 1),
            Self::CutShort => f.write_str("JSON that is cut short"),
            Self::TooDeep => write!(f, "nested more than {MAX_DEPTH} deep"),
        }
    }
}

/// A well-formed value, as it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    pub fn is_container(self) -> bool {
        matches!(self.0[0], b'{' | b'[')
    }

    /// The bytes of a string, or `None` for any other value.
    pub fn string(self) -> Option<Cow<'a, [u8]>> {
        (self.0[0] == b'"').then(|| unescape(&self.0[1..self.0.len() - 1]))
    }

    /// The bytes of a string, or any other value as it is written.
    pub fn text(self) -> Cow<'a, [u8]> {
        self.string().unwrap_or(self.0.into())
    }
}

/// A cursor in JSON text. Strings may hold bytes that are not UTF-8.
pub(crate) struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Demands that nothing but white space is left.
    pub fn end(&mut self) -> Result<(), SyntaxError> {
        self.peek().map_or(Ok(()), |_| Err(self.fault()))
    }

    /// Steps into an object or an array, and says whether it has a first item.
    #[inline]
    pub fn open(&mut self, bracket: u8) -> Result<bool, SyntaxError> {
        self.expect(bracket)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        Ok(!self.close(bracket))
    }

    /// After an item of what `bracket` opened, says whether another follows.
    #[inline]
    pub fn more(&mut self, bracket: u8) -> Result<bool, SyntaxError> {
        if self.close(bracket) { Ok(false) } else { self.expect(b',').map(|()| true) }
    }

    /// Reads a member's name and its colon.
    pub fn name(&mut self) -> Result<Cow<'a, [u8]>, SyntaxError> {
        let (name, plain) = self.string()?;
        self.expect(b':')?;
        Ok(if plain { name.into() } else { unescape(name) })
    }

    /// Reads a value, and gives the one that a path of names leads to within it. Of a repeated name the last counts.
    pub fn find(&mut self, path: &[&str]) -> Result<Option<Value<'a>>, SyntaxError> {
        let Some((wanted, rest)) = path.split_first() else { return self.value().map(Some) };
        if self.peek() != Some(b'{') {
            return self.value().map(|_| None);
        }
        let (mut found, mut more) = (None, self.open(b'{')?);
        while more {
            if *self.name()? == *wanted.as_bytes() {
                found = self.find(rest)?;
            } else {
                self.value()?;
            }
            more = self.more(b'{')?;
        }
        Ok(found)
    }

    /// Reads any value.
    pub fn value(&mut self) -> Result<Value<'a>, SyntaxError> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'"') => drop(self.string()?),
            Some(bracket @ (b'{' | b'[')) => {
                let mut more = self.open(bracket)?;
                while more {
                    if bracket == b'{' {
                        self.string()?;
                        self.expect(b':')?;
                    }
                    self.value()?;
                    more = self.more(bracket)?;
                }
            }
            _ => drop(self.scalar()?),
        }
        Ok(Value(&self.text[start..self.at]))
    }

    /// Reads a string. Gives what is between its quotes, and whether that is printable ASCII without escapes.
    #[inline]
    pub(super) fn string(&mut self) -> Result<(&'a [u8], bool), SyntaxError> {
        self.expect(b'"')?;
        let start = self.at;
        let mut plain = true;
        loop {
            self.at += plain_run(&self.text[self.at..]);
            match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', ref rest @ ..] if hex4(rest).is_some() => self.at += 6,
                [0x7f..=0xff, ..] => self.at += 1,
                _ => return Err(self.fault()),
            }
            plain = false;
        }
        self.at += 1;
        Ok((&self.text[start..self.at - 1], plain))
    }

    /// Reads a number or a word, and says whether it is a number with a fraction or an exponent.
    #[inline]
    pub(super) fn scalar(&mut self) -> Result<(&'a [u8], bool), SyntaxError> {
        self.peek();
        let rest = &self.text[self.at..];
        let digits = |from: usize| rest.iter().skip(from).take_while(|byte| byte.is_ascii_digit()).count();
        let sign = usize::from(rest.first() == Some(&b'-'));
        let whole = sign + if rest.get(sign) == Some(&b'0') { 1 } else { digits(sign) };
        if whole == sign {
            let words: [&[u8]; 6] = [b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity"];
            let word = words.into_iter().find(|word| rest.starts_with(word)).ok_or_else(|| self.fault())?;
            self.at += word.len();
            return Ok((word, false));
        }
        let mut end = whole;
        if let [b'.', b'0'..=b'9', ..] = rest[end..] {
            end += 1 + digits(end + 1);
        }
        match rest[end..] {
            [b'e' | b'E', b'0'..=b'9', ..] => end += 1 + digits(end + 1),
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => end += 2 + digits(end + 2),
            _ => {}
        }
        self.at += end;
        Ok((&rest[..end], end > whole))
    }

    #[inline]
    pub(super) fn expect(&mut self, byte: u8) -> Result<(), SyntaxError> {
        if self.peek() != Some(byte) {
            return Err(self.fault());
        }
        self.at += 1;
        Ok(())
    }

    #[inline]
    fn close(&mut self, bracket: u8) -> bool {
        let closes = self.peek() == Some(if bracket == b'{' { b'}' } else { b']' });
        self.at += usize::from(closes);
        self.depth -= usize::from(closes);
        closes
    }

    fn fault(&self) -> SyntaxError {
        if self.at < self.text.len() { SyntaxError::Unexpected(self.at) } else { SyntaxError::CutShort }
    }
}

/// How many leading bytes are printable ASCII other than `"` and `\`. It looks at eight at a time.
#[inline]
pub(super) fn plain_run(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // Each term sets the top bit of the bytes that it looks for. A carry can only spoil bytes after the first.
        let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let found = (word | word.wrapping_add(ONES) | word.wrapping_sub(ONES * 0x20) | equal(b'"') | equal(b'\\'))
            & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8
        + tail.iter().take_while(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')).count()
}

fn hex4(bytes: &[u8]) -> Option<u32> {
    bytes.get(..4)?.iter().try_fold(0, |sum, byte| Some(sum * 16 + char::from(*byte).to_digit(16)?))
}

/// The code point and length of the checked escape that `text` starts with. A surrogate pair is one escape.
pub(super) fn escape(text: &[u8]) -> (u32, usize) {
    let unit = |at: usize| text.get(at..)?.strip_prefix(b"\\u").and_then(hex4);
    match (unit(0), text[1]) {
        (Some(high @ 0xd800..=0xdbff), _) => match unit(6) {
            Some(low @ 0xdc00..=0xdfff) => (0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), 12),
            _ => (high, 6),
        },
        (Some(point), _) => (point, 6),
        (None, b'b') => (8, 2),
        (None, b'f') => (12, 2),
        (None, b'n') => (10, 2),
        (None, b'r') => (13, 2),
        (None, b't') => (9, 2),
        (None, byte) => (byte.into(), 2),
    }
}

fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(at) = text.iter().position(|byte| *byte == b'\\') {
        bytes.extend_from_slice(&text[..at]);
        let (point, len) = escape(&text[at..]);
        match char::from_u32(point) {
            Some(c) => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            // Python writes a byte that is not UTF-8 as one of these lone surrogates.
            None if (0xdc80..=0xdcff).contains(&point) => bytes.push(point as u8),
            // The rest stay as they are, so that what holds them is seen not to be UTF-8.
            None => bytes.extend([0xed, 0x80 | (point >> 6 & 0x3f) as u8, 0x80 | (point & 0x3f) as u8]),
        }
        text = &text[at + len..];
    }
    bytes.extend_from_slice(text);
    bytes.into()
}
