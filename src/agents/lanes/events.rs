//! The data of the events that a lane reads and writes. The published JSON Schemas are made from these types.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::limits;
use tidemark::{Record, Time};

pub(crate) const WAKE: &str = "dev.tidemark.wake.v1";
pub(crate) const ACK: &str = "dev.tidemark.ack.v1";
pub(crate) const RELEASE: &str = "dev.tidemark.release.v1";
pub(crate) const IMPORT: &str = "dev.tidemark.import.v1";
pub(crate) const FORGET: &str = "dev.tidemark.forget.v1";
pub(crate) const DIGEST: &str = "dev.tidemark.digest.v1";
pub(crate) const WATERMARK: &str = "dev.tidemark.watermark.v1";
pub(crate) const ALARM: &str = "dev.tidemark.alarm.v1";

/// An event to send, timed now, and its random id.
pub(crate) fn new_event(
    ty: &str,
    source: &str,
    key: &str,
    data: &impl Serialize,
) -> Result<(String, Record<'static>), String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|why| format!("the system gave no random bytes: {why}"))?;
    let (id, data) = (hex::encode(random), serde_json::to_vec(data).map_err(|why| why.to_string())?);
    let record = (Record::default().with_key(key).with_value(data))
        .with_header("ce_specversion", "1.0")
        .with_header("ce_id", &*id)
        .with_header("ce_source", source)
        .with_header("ce_type", ty)
        .with_header("ce_time", Time::now().to_string())
        .with_header("content-type", "application/json");
    Ok((id, record))
}

/// An entry's place in its lane, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Seq(pub u64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A digest's number in its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Revision(pub u64);

impl Revision {
    /// Each generation starts revisions at the next multiple of this, so a citation from before it has seen nothing.
    const GENERATION: u64 = 1_000_000_000_000;

    /// The one before a lane's first, in this generation.
    pub fn before_first(generation: u32) -> Self {
        Self(u64::from(generation).saturating_mul(Self::GENERATION))
    }

    pub fn generation(self) -> u64 {
        self.0 / Self::GENERATION
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether an entry asks for action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Class {
    /// Someone must act, so it needs a hard locator.
    #[default]
    Actionable,
    /// For information.
    Digest,
}

/// The verdict on the wake that made an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Trust {
    Verified,
    #[default]
    Unverified,
}

/// Something that a lane's consumer should see.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Wake {
    #[schemars(length(min = 1, max = limits::LANE))]
    pub lane: String,
    /// What sort of thing changed.
    #[schemars(length(min = 1, max = limits::KIND))]
    pub kind: String,
    /// Which one of that kind.
    #[schemars(length(min = 1, max = limits::ID))]
    pub id: String,
    #[schemars(length(max = limits::SUMMARY))]
    pub summary: String,
    /// `actionable` by default.
    pub class: Option<Class>,
    /// Where to act: an object with `url`, `repo` and `issue`, `sha`, `path` or `group`.
    pub locator: Option<Value>,
    /// Names the thing's content. A wake that repeats the hash last consumed is suppressed.
    #[schemars(length(max = limits::HASH))]
    pub hash: Option<String>,
}

/// Asks to move a lane's watermark.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Ack {
    pub lane: String,
    pub upto: Seq,
    /// The revision of the digest that the consumer read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Revision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<Force>,
}

/// Skips held entries that a digest has listed.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Force {
    #[schemars(length(min = 1, max = limits::NOTE))]
    pub reason: String,
}

/// Removes a lane or a group. Only an operator may.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Forget {
    Lane {
        lane: String,
        /// The lane's `observed_seq`. It is refused if a wake has come since.
        upto: Seq,
        /// The revision of any of its digests since the last reset.
        digest: Revision,
        /// Needed if entries are pending. They are skipped.
        #[serde(skip_serializing_if = "Option::is_none")]
        force: Option<Force>,
    },
    /// It is refused if the group has a verified event that is timed after this one.
    Group {
        group: String,
        /// It stays on the topic, for whoever asks why.
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
}

/// A wake's fields, each of which may be left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub(crate) struct WakeFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub kind: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub id: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub summary: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Class>")]
    pub class: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locator: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub hash: Option<Value>,
}

/// Puts a held entry through the gate again, with these fields in place of its own.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Release {
    pub lane: String,
    pub seq: Seq,
    #[serde(flatten)]
    pub fields: WakeFields,
}

/// One part of a lane that is brought in from elsewhere. Parts are sent in order.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Import<W = WakeFields> {
    pub lane: String,
    /// The same in every part.
    pub import: String,
    /// From 1.
    pub part: u64,
    pub parts: u64,
    /// The watermark that the lane starts with.
    pub consumed_seq: Seq,
    /// The seq of the last entry of the last part, or `consumed_seq` if there are no entries.
    pub observed_seq: Seq,
    /// The hashes last consumed.
    pub consumed: Vec<Consumed>,
    /// Wakes, which take the seqs after `consumed_seq` in order.
    pub entries: Vec<W>,
}

/// What a lane has for its consumer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Digest<E = Vec<Entry>, H = Vec<Held>> {
    pub lane: String,
    /// One more than the lane's previous digest.
    pub revision: Revision,
    /// The highest seq given out.
    pub observed_seq: Seq,
    /// The watermark.
    pub consumed_seq: Seq,
    /// The lowest pending entries that are not held. Listing an entry here discloses it.
    pub entries: E,
    /// How many entries are left out of `entries`, the held ones apart.
    pub more: u64,
    /// With the option `ahead`: the lowest actionable entries among those. They are a warning, and are not disclosed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ahead: Option<E>,
    /// The lowest held entries.
    pub held: H,
    /// How many entries are held, listed or not.
    pub held_total: u64,
    pub ack: Offer,
}

/// A pending entry that is not held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Entry {
    pub seq: Seq,
    pub kind: String,
    pub id: String,
    pub class: Class,
    pub summary: String,
    /// As the wake gave it. An actionable entry's is an object with at least one hard form.
    pub locator: Option<Value>,
    pub hash: Option<String>,
    pub trust: Trust,
}

/// An entry that failed the gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Held {
    pub seq: Seq,
    /// Empty if the wake had no usable one.
    pub kind: String,
    /// Empty if the wake had no usable one.
    pub id: String,
    pub reason: HoldReason,
}

/// Why an entry is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HoldReason {
    NoLocator,
    Malformed,
}

impl HoldReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoLocator => "no_locator",
            Self::Malformed => "malformed",
        }
    }
}

/// The ack that a digest's reader may send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Offer {
    /// Every seq above `consumed_seq` up to this one is in `entries`.
    pub upto: Seq,
    /// The shell line that acks `upto` and cites this digest, or null if there is nothing to ack.
    pub command: Option<String>,
}

/// The answer to an ack.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Watermark {
    pub lane: String,
    /// The ack's event id.
    pub ack: String,
    pub requested: Seq,
    /// The watermark after the ack.
    pub consumed_seq: Seq,
    /// Whether something stopped the ack.
    pub clamped: bool,
    pub blocked_by: Option<Block>,
    /// The entries that this ack delivered. There is no other record of delivery.
    pub consumed: Vec<Consumed>,
    /// The held entries that this ack passed by force.
    pub skipped: Vec<Seq>,
    /// It answers a forget, which skips entries of every sort.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forgotten: bool,
}

/// The seq that an ack stopped before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Block {
    pub seq: Seq,
    pub reason: Stop,
}

/// Why an ack stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stop {
    /// The entry is held.
    Held,
    /// The ack's sender cannot have seen the entry.
    Undisclosed,
    /// The ack has passed 1,000 seqs.
    Limit,
    /// No owner of the lane and no operator signed the ack.
    Refused,
}

impl Stop {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Undisclosed => "undisclosed",
            Self::Limit => "limit",
            Self::Refused => "refused",
        }
    }
}

/// A delivered entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Consumed {
    pub seq: Seq,
    pub kind: String,
    pub id: String,
    pub hash: Option<String>,
}

/// Something in a lane that a person should look at.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Alarm {
    pub lane: String,
    pub kind: AlarmKind,
    /// The entries concerned, if any.
    pub seqs: Vec<Seq>,
    /// For people. A `forced` alarm's has the key and the reason.
    pub detail: String,
    /// The id of the event that raised the alarm, unless that is a wake.
    pub cause: Option<String>,
    /// The key that signed that event.
    pub kid: Option<String>,
}

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AlarmKind {
    /// Entries failed the gate.
    Held,
    /// Entries were skipped: held ones by an ack, or any as their lane was forgotten.
    Forced,
    /// An ack, a force, a release, an import, a forget or a wake over the limit was turned down.
    Refused,
    /// Actionable or held entries have waited for `remind_after`.
    Overdue,
}
