//! The shell lines that ack a digest, and that deal with a held entry.

use serde_json::{Value, json};

use super::events::{HoldReason, Revision, Seq};

/// One line that any POSIX shell splits into the same words, whatever the lane is called.
pub(crate) fn ack_command(lane: &str, upto: Seq, revision: Revision, processor: Option<&str>) -> String {
    format!("tidemark ack {} --upto {upto} --digest {revision}{}", lane_argument(lane), processor_argument(processor))
}

/// An operator's two ways on from a held entry. The words in capitals are theirs to fill in.
pub(super) fn advice(lane: &str, seq: Seq, mark: Seq, reason: HoldReason, processor: Option<&str>) -> Value {
    let which = lane_argument(lane) + &processor_argument(processor);
    let fields = match reason {
        HoldReason::NoLocator => "--locator JSON",
        HoldReason::Malformed => "--kind KIND --id ID --summary TEXT --locator JSON",
    };
    // A forced ack would also consume what lies before the entry, though the consumer may not have read that.
    let when = if mark.next() < seq { format!("once the watermark is at {}: ", seq.0 - 1) } else { String::new() };
    json!({
        "repair": format!("tidemark release {which} --seq {seq} {fields}"),
        "skip": format!("{when}tidemark ack {which} --upto {seq} --force --reason TEXT"),
    })
}

fn processor_argument(processor: Option<&str>) -> String {
    processor.map(|name| format!(" {}", option("processor", name))).unwrap_or_default()
}

/// The words that name a lane. No quoting carries a NUL, or keeps a line break on one line, so those go as hex.
pub(crate) fn lane_argument(lane: &str) -> String {
    if lane.chars().any(tidemark::text::acts) {
        format!("--lane-hex {}", hex::encode(lane))
    } else {
        option("lane", lane)
    }
}

fn option(name: &str, value: &str) -> String {
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte)) {
        format!("--{name}{joint}{value}")
    } else {
        format!("--{name}{joint}'{}'", value.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gives_any_lane_back_as_one_word() {
        for lane in ["ops", "a b", "it's", "$(id) `id`; *", "~", "#", "\\", "é", "-x y", "--force", "a\nb", "a\0b"] {
            let command = ack_command(lane, Seq(2), Revision(3), None);
            let script = format!("tidemark() {{ printf '%s\\n' \"$@\"; }}; {command}");
            let words = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            let named = match lane {
                "a\nb" | "a\0b" => format!("--lane-hex\n{}", hex::encode(lane)),
                _ if lane.starts_with('-') => format!("--lane={lane}"),
                _ => format!("--lane\n{lane}"),
            };
            assert_eq!(String::from_utf8(words).unwrap(), format!("ack\n{named}\n--upto\n2\n--digest\n3\n"));
        }
    }
}
