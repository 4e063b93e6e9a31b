//! Groups of agents as their platform reports them. Every outcome follows from a member's number.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::Event;

pub const GROUP_SIZE: usize = 100;

/// How many groups are at work at once.
const WINDOW: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub struct Workload {
    pub groups: usize,
    /// Frames before each terminal.
    pub frames: usize,
    /// Signed, and with a forged failure ahead of 1% of the terminals.
    pub signed: bool,
    /// One group in ten waits for a member that never reports, until a deadline.
    pub deadlines: bool,
}

impl Workload {
    pub const LANES: usize = 32;

    pub fn group_name(group: usize) -> String {
        format!("plain-falcon-{group:06}")
    }

    pub fn member_name(member: usize) -> String {
        format!("quiet-heron-{member:08}")
    }

    pub fn lane_name(number: usize) -> String {
        format!("lane-{}", number % Self::LANES)
    }

    pub fn members(&self) -> usize {
        self.groups * GROUP_SIZE
    }

    pub fn records(&self) -> usize {
        self.groups + self.members() * (self.frames + 1) + self.forged_members().count()
    }

    pub fn succeeds(member: usize) -> bool {
        !scramble(member, 1).is_multiple_of(200)
    }

    pub fn is_forged(&self, member: usize) -> bool {
        self.signed && scramble(member, 2).is_multiple_of(100)
    }

    pub fn forged_members(&self) -> impl Iterator<Item = usize> {
        (0..self.members()).filter(|&member| self.is_forged(member))
    }

    pub fn forgery_id(member: usize) -> String {
        uuid(member, 0)
    }

    pub fn is_overdue(&self, group: usize) -> bool {
        self.deadlines && group % 10 == 5
    }

    /// How many ledger events the group must get.
    pub fn revisions(&self, group: usize) -> u64 {
        let forged = (group * GROUP_SIZE..(group + 1) * GROUP_SIZE).filter(|&member| self.is_forged(member)).count();
        (1 + GROUP_SIZE * (1 + self.frames.min(1)) + forged + usize::from(self.is_overdue(group))) as u64
    }

    /// The events in order, in runs that are made when they are asked for and so bear the present time.
    pub fn windows(self) -> impl Iterator<Item = impl FnOnce() -> Vec<Event> + Send> + Send {
        (0..self.groups).step_by(WINDOW).map(move |first| move || self.window(first))
    }

    fn window(&self, first: usize) -> Vec<Event> {
        let (groups, now) = (first..self.groups.min(first + WINDOW), format!("{:.3}", Timestamp::now()));
        let members = (0..GROUP_SIZE).flat_map(|place| groups.clone().map(move |group| group * GROUP_SIZE + place));
        let mut events: Vec<_> = groups.clone().map(|group| self.started(group)).collect();
        for sequence in 1..=self.frames {
            events.extend(members.clone().map(|member| response(member, sequence, "stdout", &now, FRAME.into())));
        }
        for member in members {
            if self.is_forged(member) {
                // A sound signature of other content: the kind of forgery that costs the most to find in a batch.
                let forged = self.terminal(member, true, &now).with("phase", "error");
                events.push(forged.with("id", Self::forgery_id(member)));
            }
            events.push(self.terminal(member, Self::succeeds(member), &now));
        }
        events
    }

    fn started(&self, group: usize) -> Event {
        let overdue = self.is_overdue(group);
        let deadline = overdue.then(|| format!("{:.3}", Timestamp::now() + SignedDuration::from_secs(5)));
        let expected = GROUP_SIZE + usize::from(overdue);
        let data = json!({"label": "tide tables", "expected": expected, "min_success": null, "deadline_utc": deadline});
        let event = Event::started(&Self::group_name(group), data).with("userkey", Self::lane_name(group));
        if self.signed { event.signed("bridge-1") } else { event }
    }

    /// Its data is not in canonical form, as the platform's is not.
    pub fn terminal(&self, member: usize, succeeded: bool, time: &str) -> Event {
        let (phase, error, took) = (if succeeded { "result" } else { "error" }, !succeeded, 1000 + member % 9000);
        let usage = r#""usage":{"input_tokens":48,"output_tokens":12}"#;
        let (text, stop) = (r#""text":"High tide is at 06:40.""#, r#""stop_reason":"end_turn""#);
        let mut event = response(member, self.frames + 1, phase, time, String::new());
        if self.signed {
            event.data = format!(
                r#"{{"role":"final","stats":{{"duration_api_ms":930,"duration_ms":{took},"is_error":{error},"num_turns":1,{stop},"total_cost_usd":0.0125,{usage}}},{text},"type":"{phase}"}}"#
            );
            event = event.signed(["runner-1", "runner-2"][scramble(member, 3) as usize % 2]);
        }
        event.data = format!(
            r#"{{"type":"{phase}","role":"final",{text},"stats":{{"num_turns":1,"duration_ms":{took},"duration_api_ms":930,"total_cost_usd":0.0125,{stop},"is_error":{error},{usage}}}}}"#
        );
        event
    }
}

const FRAME: &str = r#"{"type":"assistant","role":"assistant","text":"Reading the tide table."}"#;

fn response(member: usize, sequence: usize, phase: &str, time: &str, data: String) -> Event {
    let attributes = BTreeMap::from([
        ("specversion", "1.0".into()),
        ("type", "dev.rossoctl.agent.response.v1".into()),
        ("source", "rossoctl://eventrunner/local".into()),
        ("id", uuid(member, 10 + sequence as u64)),
        ("time", time.into()),
        ("datacontenttype", "application/json".into()),
        ("correlationid", Workload::member_name(member)),
        ("groupid", Workload::group_name(member / GROUP_SIZE)),
        ("sessionuuid", uuid(member, 4)),
        ("causationid", uuid(member, 5)),
        ("sequence", sequence.to_string()),
        ("phase", phase.into()),
        ("final", (phase != "stdout").to_string()),
    ]);
    Event { key: Workload::member_name(member), attributes, data }
}

fn scramble(member: usize, salt: u64) -> u64 {
    fastrand::Rng::with_seed((member as u64) << 16 | salt).u64(..)
}

fn uuid(member: usize, salt: u64) -> String {
    let hex = hex::encode([scramble(member, salt), scramble(member, salt + 1000)].map(u64::to_le_bytes).as_flattened());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
