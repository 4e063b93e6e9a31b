//! Reads from a topic's configuration which records it takes.

use super::admin::TopicConfig;
use crate::engine::{DEFAULT_MESSAGE_LIMIT, TopicRules};

pub(super) fn of(config: &TopicConfig) -> TopicRules {
    let number = |key: &str| config.get(key)?.parse::<i64>().ok().filter(|number| (0..i64::MAX).contains(number));
    let has_policy =
        |name| config.get("cleanup.policy").is_some_and(|policy| policy.split(',').any(|one| one.trim() == name));
    let keeps_timestamps = config.get("message.timestamp.type").is_none_or(|kind| kind != "LogAppendTime");
    let of_timestamps = |key| number(key).filter(|_| keeps_timestamps);
    // Before Kafka 3.6 one setting served both ways.
    let distance = |key| of_timestamps(key).or(of_timestamps("message.timestamp.difference.max.ms"));
    TopicRules {
        max_bytes: number("max.message.bytes").map_or(DEFAULT_MESSAGE_LIMIT, |limit| limit as usize),
        compacted: has_policy("compact"),
        max_ahead: distance("message.timestamp.after.max.ms"),
        max_behind: distance("message.timestamp.before.max.ms"),
        retention: of_timestamps("retention.ms").filter(|_| has_policy("delete")),
    }
}
