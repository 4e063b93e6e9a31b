//! Reads text as editors and shells save it: UTF-8, or the UTF-16 that a byte order mark names.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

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

/// The text in a file's bytes: UTF-8, or the UTF-16 that a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut utf8 = Vec::with_capacity(bytes.len());
    as_utf8(bytes).read_to_end(&mut utf8).map_err(|why| why.to_string())?;
    String::from_utf8(utf8).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("line {} is not UTF-8; save the file as UTF-8", 1 + valid.iter().filter(|byte| **byte == b'\n').count())
    })
}

/// The stream without its byte order mark, and with UTF-16 turned into UTF-8. Other bytes pass unchecked.
pub(crate) fn as_utf8(input: impl Read) -> impl BufRead {
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    BufReader::with_capacity(BUFFER, decoder)
}
