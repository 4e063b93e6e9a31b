//! What the consumer group's offset says of a task. A broker can serve an old one, so it is only a hint.

use serde::{Deserialize, Serialize};

use super::Committed;
use super::changelog::Checkpoint;

const PREFIX: &str = "tidemark/1 ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hint {
    /// The group has no offset, or one from before a reset.
    Nothing,
    /// A checkpoint that the task has committed.
    Own(Checkpoint),
    /// An offset that another program has set.
    Outside(i64),
}

/// The metadata of a committed offset, after `PREFIX`.
#[derive(Serialize, Deserialize)]
struct Metadata {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    #[serde(default, skip_serializing_if = "is_first")]
    generation: u32,
}

fn is_first(generation: &u32) -> bool {
    *generation == 0
}

impl Hint {
    pub fn read(committed: &Committed, generation: u32) -> Self {
        let Committed::At { offset, metadata } = committed else { return Self::Nothing };
        let ours = metadata.strip_prefix(PREFIX).and_then(|json| serde_json::from_str::<Metadata>(json).ok());
        match ours.filter(|ours| ours.checkpoint.offset == *offset) {
            Some(ours) if ours.generation == generation => Self::Own(ours.checkpoint),
            Some(_) => Self::Nothing,
            None => Self::Outside(*offset),
        }
    }

    /// The metadata that is read as `Own` in this generation.
    pub fn metadata(checkpoint: Checkpoint, generation: u32) -> String {
        let json = serde_json::to_string(&Metadata { checkpoint, generation }).expect("numbers and a flag are JSON");
        format!("{PREFIX}{json}")
    }

    pub fn checkpoint(self) -> Option<Checkpoint> {
        if let Self::Own(checkpoint) = self { Some(checkpoint) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Time;
    use crate::runtime::Epoch;

    #[test]
    fn a_checkpoint_is_a_hint_only_at_its_own_offset_and_in_its_own_generation() {
        let plain = Checkpoint { offset: 7, epoch: Some(Epoch(3)), ..Checkpoint::default() };
        assert_eq!(Hint::metadata(plain, 0), r#"tidemark/1 {"offset":7,"epoch":3,"claim":false}"#);

        let timed = Checkpoint { timers: Some(Time::from_millis(5)), ..plain };
        let at = |offset| Committed::At { offset, metadata: Hint::metadata(timed, 2) };
        assert_eq!(Hint::read(&at(7), 2), Hint::Own(timed));
        assert_eq!(Hint::read(&at(7), 3), Hint::Nothing);
        assert_eq!(Hint::read(&at(8), 2), Hint::Outside(8));
    }
}
