//! Reads text as editors and shells save it: UTF-8 or UTF-16, with or without a byte order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

/// The most that is read of a file that is held whole.
const MAX_FILE: u64 = 16 << 20;
const BUFFER: usize = 64 << 10;

/// A small file's text.
pub(crate) fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)).map_err(|why| why.to_string())?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(format!("it is larger than {} MiB", MAX_FILE >> 20));
    }
    decode(&bytes)
}

/// The text that some bytes hold.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut utf8 = Vec::with_capacity(bytes.len());
    as_utf8(bytes).and_then(|mut text| text.read_to_end(&mut utf8)).map_err(|why| why.to_string())?;
    let text = str::from_utf8(&utf8).map_err(|error| {
        let line = 1 + utf8[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        format!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The stream with UTF-16 turned into UTF-8. A byte order mark stays, in its UTF-8 form.
pub(super) fn as_utf8<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut start = Vec::with_capacity(4);
    input.by_ref().take(4).read_to_end(&mut start)?;
    let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::InvalidData, why));
    let unit: Option<fn([u8; 2]) -> u16> = match start[..] {
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => return refuse("it is UTF-32; save it as UTF-8"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [b'P', b'K', 3, 4] => {
            return refuse("it is compressed; unpack it first");
        }
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255] => Some(u16::from_be_bytes),
        _ => None,
    };
    let input = BufReader::with_capacity(BUFFER, Cursor::new(start).chain(input));
    Ok(match unit {
        Some(unit) => Box::new(BufReader::new(Utf16 { input, unit, pending: Vec::new(), ready: Cursor::default() })),
        None => Box::new(input),
    })
}

struct Utf16<R> {
    input: R,
    unit: fn([u8; 2]) -> u16,
    /// Bytes that do not make a whole character yet.
    pending: Vec<u8>,
    ready: Cursor<String>,
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let read = self.input.fill_buf()?;
            let len = read.len();
            if len == 0 {
                return match std::mem::take(&mut self.pending)[..] {
                    [] | [b'\n'] => Ok(0),
                    _ => Err(io::Error::new(io::ErrorKind::InvalidData, "its UTF-16 ends in mid-character")),
                };
            }
            self.pending.extend_from_slice(read);
            self.input.consume(len);
            let mut units: Vec<u16> = self.pending.as_chunks().0.iter().map(|pair| (self.unit)(*pair)).collect();
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.pending.drain(..units.len() * 2);
            self.ready = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.ready.read(out)
    }
}
