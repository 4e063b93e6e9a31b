//! Record lines: one JSON object a line, as `kcat -C -J` prints them.

mod parse;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use parse::{Line, Parser};
pub(crate) use read::{BadLine, Reader};
pub(crate) use write::write;
