//! The shell line that acks a digest.

use super::events::{Revision, Seq};

/// One line that any POSIX shell splits into the same words, whatever the lane is called.
pub(crate) fn ack_command(lane: &str, upto: Seq, revision: Revision, processor: Option<&str>) -> String {
    let processor = processor.map(|name| format!(" {}", option("processor", name))).unwrap_or_default();
    format!("tidemark ack {} --upto {upto} --digest {revision}{processor}", lane_argument(lane))
}

/// The words that name a lane. No quoting carries a NUL, or keeps a line break on one line, so those go as hex.
pub(crate) fn lane_argument(lane: &str) -> String {
    if lane.chars().any(crate::text::acts) { format!("--lane-hex {}", hex::encode(lane)) } else { option("lane", lane) }
}

fn option(name: &str, value: &str) -> String {
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte)) {
        format!("--{name}{joint}{value}")
    } else {
        format!("--{name}{joint}'{}'", value.replace('\'', r"'\''"))
    }
}
