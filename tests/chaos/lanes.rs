//! Checks the lanes' committed outputs against the wakes and acks that were sent.

use std::collections::HashMap;

use rdkafka::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::job::{Findings, Workload, scan};
use crate::load::Load;
use crate::rig::APP;
use crate::support::Client;

#[derive(Clone, Deserialize)]
pub struct Entry {
    pub seq: u64,
    pub id: String,
}

#[derive(Clone, Deserialize)]
pub struct Ack {
    pub upto: u64,
}

#[derive(Clone, Deserialize)]
pub struct Digest {
    pub lane: String,
    pub revision: u64,
    pub consumed_seq: u64,
    pub entries: Vec<Entry>,
    pub held: Vec<Entry>,
    pub ack: Ack,
}

#[derive(Clone, Deserialize)]
pub struct Watermark {
    pub lane: String,
    pub ack: String,
    pub consumed_seq: u64,
    pub consumed: Vec<Entry>,
}

#[derive(Clone, Deserialize)]
pub struct Alarm {
    lane: String,
    kind: String,
    seqs: Vec<u64>,
}

#[derive(Clone)]
pub struct Lanes {
    pub digests: Vec<Digest>,
    pub watermarks: Vec<Watermark>,
    pub alarms: Vec<Alarm>,
}

fn read<T: DeserializeOwned>(kafka: &Client, topic: &str) -> Vec<T> {
    let mut all = Vec::new();
    scan(kafka, &format!("{APP}-{topic}"), |message| {
        all.push(serde_json::from_slice(message.payload().unwrap()).unwrap())
    });
    all
}

impl Lanes {
    pub fn read(kafka: &Client) -> Self {
        Self { digests: read(kafka, "digests"), watermarks: read(kafka, "watermarks"), alarms: read(kafka, "alarms") }
    }

    pub fn check(&self, sent: &Load, acks: &[String], findings: &mut Findings) {
        let (mut revisions, mut disclosed) = (HashMap::<&str, u64>::new(), HashMap::<(&str, u64), &str>::new());
        for Digest { lane, revision, entries, .. } in &self.digests {
            findings.follow(format_args!("{lane}: revision"), revisions.entry(lane).or_default(), *revision);
            for Entry { seq, id } in entries {
                if let Some(other) = disclosed.insert((lane, *seq), id).filter(|other| other != id) {
                    findings.duplicate(1, format_args!("{lane}: seq {seq} is both {other} and {id}"));
                }
            }
        }

        let mut marks = HashMap::<&str, u64>::new();
        for Watermark { lane, consumed_seq, consumed, .. } in &self.watermarks {
            let mark = marks.entry(lane).or_default();
            for Entry { seq, id } in consumed {
                findings.follow(format_args!("{lane}: consumed seq"), mark, *seq);
                if disclosed.get(&(lane.as_str(), *seq)) != Some(&id.as_str()) {
                    findings.lose(1, format_args!("{lane}: {id} was consumed as {seq}, which no digest disclosed"));
                }
            }
            if mark != consumed_seq {
                findings.lose(1, format_args!("{lane}: the watermark is {consumed_seq}, with {mark} consumed"));
            }
        }
        findings.compare("the watermark of ack", acks, self.watermarks.iter().map(|watermark| &watermark.ack));

        let wake = |wake| (Workload::lane_name(wake), Load::wake_id(wake));
        let completions =
            (0..sent.workload.groups).map(|group| (Workload::lane_name(group), Workload::group_name(group)));
        let consumed = self
            .watermarks
            .iter()
            .flat_map(|watermark| watermark.consumed.iter().map(|entry| (watermark.lane.clone(), entry.id.clone())));
        findings.compare("the delivery of", (0..sent.wakes).map(wake).chain(completions), consumed);

        let held = (0..sent.wakes).filter(|&wake| Load::is_held(wake)).map(|number| ("held", wake(number)));
        let alarms = self.alarms.iter().map(|Alarm { lane, kind, seqs }| {
            let id = seqs.first().and_then(|seq| disclosed.get(&(lane.as_str(), *seq))).unwrap_or(&"");
            (kind.as_str(), (lane.clone(), id.to_string()))
        });
        findings.compare("the alarm", held, alarms);
    }
}
