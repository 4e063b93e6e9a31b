//! The records of a changelog and of the claims topic: changes of state, and checkpoints.

use serde::{Deserialize, Serialize};

use super::{Epoch, TaskId};
use crate::record::{Record, Time};
use crate::state::{Change, Cleared, Slot};

/// The first byte of every key.
const FORMAT: u8 = b'1';

const FIELD: u8 = b'f';
const TIMER: u8 = b't';
const CHECKPOINT: u8 = b'c';

/// Where a task goes on from. One ends each batch, and a claim is one too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub offset: i64,
    /// The epoch of the owner that wrote it. A claim does not know its own yet, so it repeats the last.
    pub epoch: Option<Epoch>,
    pub claim: bool,
    /// Of a task that feeds another processor: it has fired every timer that was due, and set, before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timers: Option<Time>,
    #[serde(flatten)]
    pub times: Times,
}

/// What a checkpoint says of event time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Times {
    /// A source partition's stream time, or how far a step's task has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// When a source partition last had a record that could move its time, or else when it was first read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active: Option<Time>,
    /// The time that a step's task passes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passes: Option<Time>,
    /// It has no event timer before this. `None` if it has none at all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_timer: Option<Time>,
    /// A record or a timer of the task waits for earlier stages, up to this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Time>,
    /// The offset of the next record, and how many of its facts are done, if a batch has ended within it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<(i64, usize)>,
}

impl Checkpoint {
    pub fn record(&self, task: &TaskId) -> Record<'static> {
        let key = [&[FORMAT, CHECKPOINT], task.to_string().as_bytes()].concat();
        let json = serde_json::to_vec(self).expect("numbers and a flag are JSON");
        Record { key: Some(key.into()), value: Some(json.into()), ..Record::default() }
    }
}

/// One record of a changelog.
#[derive(Debug, PartialEq)]
pub(crate) enum Logged {
    Change(Change),
    /// With its task, as `topic/partition`.
    Checkpoint(String, Checkpoint),
}

/// `key` is room for the record's key.
pub(crate) fn record<'a>(change: &'a Change, key: &'a mut Vec<u8>) -> Record<'a> {
    let slot = if change.slot == Slot::Field { FIELD } else { TIMER };
    let length = u16::try_from(change.key.len()).expect("the engine limits keys to 1,024 bytes");
    key.clear();
    key.extend_from_slice(&[FORMAT, slot, length.to_be_bytes()[0], length.to_be_bytes()[1]]);
    key.extend_from_slice(change.key.as_bytes());
    key.extend_from_slice(change.name.as_bytes());
    Record { key: Some(key.as_slice().into()), value: change.value.as_deref().map(Into::into), ..Record::default() }
}

/// The processor's key that a record changes. `None` for a checkpoint.
pub(crate) fn changed_key<'a>(record: &'a Record) -> Option<&'a [u8]> {
    let [FORMAT, FIELD | TIMER, high, low, rest @ ..] = record.key.as_deref()? else { return None };
    rest.get(..u16::from_be_bytes([*high, *low]).into()).map(Cleared::key_of)
}

pub(crate) fn read(record: &Record) -> Result<Logged, String> {
    let text = |bytes| std::str::from_utf8(bytes).ok();
    let logged = match record.key.as_deref().unwrap_or_default() {
        [FORMAT, CHECKPOINT, task @ ..] => {
            let checkpoint = record.value.as_deref().and_then(|json| serde_json::from_slice(json).ok());
            text(task).zip(checkpoint).map(|(task, checkpoint)| Logged::Checkpoint(task.to_owned(), checkpoint))
        }
        [FORMAT, slot @ (FIELD | TIMER), high, low, rest @ ..] => {
            let parts = text(rest).and_then(|rest| rest.split_at_checked(u16::from_be_bytes([*high, *low]).into()));
            let slot = if *slot == FIELD { Slot::Field } else { Slot::Timer };
            let value = record.value.as_deref().map(Box::from);
            parts.map(|(key, name)| Logged::Change(Change { slot, key: key.into(), name: name.into(), value }))
        }
        _ => None,
    };
    logged.ok_or_else(|| {
        format!("it is not of format {}; a newer tidemark or another program wrote it", char::from(FORMAT))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_keeps_its_bytes() {
        let change = Change { slot: Slot::Field, key: "g\0é".into(), name: "m".into(), value: Some([1, 2].into()) };
        assert_eq!(record(&change, &mut Vec::new()).key.as_deref(), Some(&b"1f\x00\x04g\0\xc3\xa9m"[..]));
        assert_eq!(read(&record(&change, &mut Vec::new())), Ok(Logged::Change(change.clone())));

        let checkpoint = Checkpoint { offset: 7, epoch: Some(Epoch(3)), ..Checkpoint::default() };
        let written = checkpoint.record(&TaskId { topic: "t".into(), partition: 2 });
        assert_eq!(written.key.as_deref(), Some(&b"1ct/2"[..]));
        assert_eq!(written.value.as_deref(), Some(&br#"{"offset":7,"epoch":3,"claim":false}"#[..]));
        assert_eq!(read(&written), Ok(Logged::Checkpoint("t/2".into(), checkpoint)));

        let [time, active, passes, event_timer, awaits] = [1, 2, 3, 4, 5].map(|millis| Some(Time::from_millis(millis)));
        let times = Times { time, active, passes, event_timer, awaits, within: Some((7, 6)) };
        let timed = Checkpoint { times, ..checkpoint };
        let json = concat!(
            r#"{"offset":7,"epoch":3,"claim":false,"#,
            r#""time":1,"active":2,"passes":3,"event_timer":4,"awaits":5,"within":[7,6]}"#
        );
        assert_eq!((serde_json::to_string(&timed).unwrap(), serde_json::from_str(json).unwrap()), (json.into(), timed));
    }

    #[test]
    fn a_record_of_another_format_is_refused() {
        for key in [&b"2f\x00\x01gm"[..], b"1f\x00\x09gm", b"1x", b""] {
            assert!(read(&Record { key: Some(key.into()), ..Record::default() }).is_err());
        }
    }
}
