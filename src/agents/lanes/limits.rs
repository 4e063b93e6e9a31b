//! The limits of a lane. Together they keep every output under 900 kB, within a default broker's limit.
//!
//! A wake's fields are measured as JSON writes them, escapes included, since that is what they take in an output.

/// Bytes of a lane's name.
pub(crate) const LANE: usize = 1024;
/// Bytes of a wake's `kind`.
pub(crate) const KIND: usize = 128;
/// Bytes of a wake's `id`.
pub(crate) const ID: usize = 512;
/// Bytes of a wake's `hash`.
pub(crate) const HASH: usize = 192;
/// Bytes of a wake's `summary`.
pub(crate) const SUMMARY: usize = 4096;
/// Bytes of a wake's `locator`.
pub(crate) const LOCATOR: usize = 2048;
/// Levels of nesting in a `locator`, so that any reader's parser takes the digest.
pub(crate) const LOCATOR_DEPTH: usize = 16;
/// Bytes of an ack's event id, of a force's reason and of an import's id.
pub(crate) const NOTE: usize = 1024;
/// Seqs that one ack may pass.
pub(crate) const ACK_SPAN: u64 = 1000;
/// The largest `page`.
pub(crate) const PAGE: usize = 5000;
/// Bytes of a digest's `entries`. The default page of the largest entries fits.
pub(crate) const ENTRIES_BYTES: usize = 720_000;
/// The largest `ahead`.
pub(crate) const AHEAD: usize = 100;
/// Bytes of a digest's `ahead`, beside those that `entries` leaves. The largest entry fits.
pub(crate) const AHEAD_BYTES: usize = 8_000;
/// Bytes of a digest's `held`.
pub(crate) const HELD_BYTES: usize = 160_000;
/// Rows in one part of an import.
pub(crate) const IMPORT_ROWS: usize = 1000;
/// The highest seq that an import may bring, which leaves room below 2^53 for readers whose numbers are doubles.
pub(crate) const IMPORT_SEQ: u64 = 1 << 52;

/// The bytes that a string takes between its quotes in JSON.
pub(crate) fn json_len(text: &str) -> usize {
    let width = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        0..0x20 => 6,
        _ => 1,
    };
    text.bytes().map(width).sum()
}
