//! Writes dead letters, cut to fit their topic.

use super::{BatchOutput, Caution, Engine, OpenSpan};
use crate::record::Unfit;
use crate::record::{Origin, Record};
use crate::text;

const MAX_DETAIL: usize = 1_000;

/// Room for tidemark's own headers and key, but for the detail and the name of the record's topic.
const OWN_PARTS: usize = 448;

impl Engine {
    /// Counts a dead letter and shows it on its span.
    pub(super) fn count_dead_letter(cause: &Unfit, span: &mut Option<Box<dyn OpenSpan>>, out: &mut BatchOutput) {
        *out.counts.dead_letters.entry(cause.reason).or_default() += 1;
        if let Some(span) = span {
            span.note(cause.reason.as_str(), &text::clip(&cause.detail, MAX_DETAIL));
        }
    }

    /// Writes the dead letter of a record that some other program put on an internal topic.
    pub fn dead_letter_stray(&self, record: &Record, origin: Origin, out: &mut BatchOutput) {
        let cause = Unfit::malformed("only tidemark may write to this internal topic");
        Self::count_dead_letter(&cause, &mut None, out);
        self.write_dead_letter(Some(record), origin, &cause, out);
    }

    /// Writes the dead letter of a record, or a pointer to it if it can no longer be read.
    pub fn write_dead_letter(&self, record: Option<&Record>, origin: Origin, cause: &Unfit, out: &mut BatchOutput) {
        let rules = self.rules(&self.plan.dead_letter);
        let mut detail = text::clip(&cause.detail, MAX_DETAIL.min(rules.max_record() / 4)).into_owned();
        let room = rules.max_record().saturating_sub(OWN_PARTS + detail.len() + 2 * origin.topic.len());
        let mut letter = record.map(Record::to_static).unwrap_or_default();
        let cut = match record {
            Some(_) => cut_to(&mut letter, room),
            None => Some("the record is not at hand".into()),
        };
        if let Some(cut) = &cut {
            detail = format!("{detail} ({cut})");
        }
        letter.push_header("tidemark.reason", cause.reason.as_str());
        letter.push_header("tidemark.detail", detail);
        letter.push_header("tidemark.topic", origin.topic);
        letter.push_header("tidemark.partition", origin.partition.to_string());
        letter.push_header("tidemark.offset", origin.offset.to_string());
        // The letter gets a timestamp of its own, or old input would age out of its topic at once.
        if let Some(timestamp) = letter.timestamp.take() {
            letter.push_header("tidemark.timestamp", timestamp.to_string());
        }
        if cut.is_some() {
            letter.push_header("tidemark.cut", "true");
        }
        if rules.compacted {
            *out.counts.cautions.entry(Caution::CompactedDeadLetters).or_default() += 1;
            if letter.key.is_none() {
                let Origin { topic, partition, offset } = origin;
                letter.key = Some(format!("{topic}/{partition}/{offset}").into_bytes().into());
                letter.push_header("tidemark.keyless", "true");
            }
        }
        out.write(&self.plan.dead_letter, &letter);
    }
}

/// Makes a record fit in `room` bytes, and says how if it had to.
fn cut_to(record: &mut Record<'static>, room: usize) -> Option<String> {
    if record.size() <= room {
        return None;
    }
    let mut value = record.value.take().unwrap_or_default().into_owned();
    let mut also = "";
    if record.size() > room {
        also = ", and its key and headers were cut";
        record.key = record.key.take().filter(|key| key.len() <= room / 4);
        let mut left = room / 2;
        record.headers.retain(|(name, value)| {
            let size = 8 + name.len() + value.as_ref().map_or(0, |value| value.len());
            left.checked_sub(size).map(|rest| left = rest).is_some()
        });
    }
    let whole = value.len();
    value.truncate(room.saturating_sub(record.size()));
    let kept = value.len();
    record.value = Some(value.into());
    Some(format!("too large for this topic: its value was cut from {whole} to {kept} bytes{also}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_cut_to_fit_whichever_part_is_large() {
        let big = || Some(vec![b'x'; 5_000].into());
        let mut by_header = Record::default();
        by_header.push_header("ce_id", "e-1");
        by_header.push_header("big", vec![b'x'; 5_000]);
        for mut record in
            [Record { value: big(), ..Record::default() }, Record { key: big(), ..Record::default() }, by_header]
        {
            let had_id = record.header("ce_id").is_some();
            assert!(cut_to(&mut record, 1_000).unwrap().contains("cut"));
            assert!(record.size() <= 1_000);
            assert_eq!(record.header("ce_id").is_some(), had_id);
        }
    }
}
