//! Record lines: one JSON object a line, as `kcat -C -J` prints them.

mod parse;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use parse::Line;
pub(crate) use parse::Parser;
pub use read::{BadLine, LineReader};
pub(crate) use write::{write, write_decoded};
