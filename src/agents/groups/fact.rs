//! Extracts from the platform's events what a group needs of them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agents::lanes::events::FORGET;
use crate::agents::platform::Kind;
use crate::agents::values::whole_number;
use tidemark::text::clip;
use tidemark::{Event, Expression, Incoming, Keyed, Reason, Time, Unfit};

/// The longest group id, member id or `userkey`, in bytes.
pub(super) const MAX_ID: usize = 512;

/// A longer label is cut, since every ledger event repeats it.
const MAX_LABEL: usize = 1_024;

/// What crosses the internal topic. Variants are stored by position, so new ones go last.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    Frame {
        member: String,
    },
    Terminal {
        member: String,
        failed: bool,
    },
    Started(Terms),
    /// The platform's `completed` with the reason `cancelled`.
    Cancelled,
    /// The platform's `completed` with the reason `all`.
    AllIn {
        members: u64,
    },
    Rejected(Rejection),
    Request {
        member: String,
    },
    Forget,
    /// A terminal on which `failed_when` fails, and why. It counts as failed, or a forged one could stand in its place.
    Unjudged {
        member: String,
        why: String,
    },
}

/// What `started` says of its group.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub label: Option<String>,
    pub lane: Option<String>,
    pub expected: Option<u64>,
    pub min_success: Option<u64>,
    pub deadline: Option<Time>,
}

/// What a rejected event claimed. None of it is believed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rejection {
    pub claim: Claim,
    pub member: Option<String>,
    pub reason: String,
    pub event_id: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Claim {
    Succeeded,
    Failed,
    Started,
    Completed,
}

impl Claim {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Started => "started",
            Self::Completed => "completed",
        }
    }
}

impl Fact {
    pub(super) fn member(&self) -> Option<&str> {
        match self {
            Self::Frame { member } | Self::Request { member } => Some(member),
            Self::Terminal { member, .. } | Self::Unjudged { member, .. } => Some(member),
            Self::Rejected(rejection) => rejection.member.as_deref(),
            Self::Started(_) | Self::Cancelled | Self::AllIn { .. } | Self::Forget => None,
        }
    }
}

/// The fact of an event that was not rejected, if groups have a use for it.
pub(super) fn of(incoming: &Incoming, failed_when: Option<&Expression>) -> Result<Option<Keyed<Fact>>, Unfit> {
    let event = incoming.required_event()?;
    let Some(kind) = Kind::of(event) else { return if event.ty() == FORGET { forget(event) } else { Ok(None) } };
    if matches!(kind, Kind::Frame | Kind::Terminal) && event.attribute("groupid").is_none() {
        return Ok(None);
    }
    let group = required(event, "groupid")?;
    let keyed = |fact| Keyed::new(group, fact);
    Ok(match kind {
        Kind::Frame => Some(keyed(Fact::Frame { member: required(event, "correlationid")?.into() }).idempotent()),
        Kind::Terminal => {
            let member = required(event, "correlationid")?.into();
            Some(match failed_when.map(|rule| failed_by(rule, incoming)) {
                None => keyed(Fact::Terminal { member, failed: failed(event)? }),
                Some(Ok(failed)) => keyed(Fact::Terminal { member, failed }),
                Some(Err(why)) => keyed(Fact::Unjudged { member, why: why.to_string() }).with_record(),
            })
        }
        Kind::Request => Some(keyed(Fact::Request { member: required(event, "correlationid")?.into() }).idempotent()),
        Kind::Started => Some(keyed(Fact::Started(terms(event)?))),
        Kind::Completed => completed(event)?.map(keyed),
    })
}

/// The fact of a rejected terminal or group event.
pub(super) fn of_rejected(event: &Event, reason: Reason) -> Option<Keyed<Fact>> {
    let id_of = |name| id(event, name).ok().flatten();
    let (claim, member) = match Kind::of(event)? {
        Kind::Frame | Kind::Request => return None,
        Kind::Terminal if failed(event) == Ok(true) => (Claim::Failed, id_of("correlationid")),
        Kind::Terminal => (Claim::Succeeded, id_of("correlationid")),
        Kind::Started => (Claim::Started, None),
        Kind::Completed => (Claim::Completed, None),
    };
    let (member, event_id) = (member.map(str::to_owned), clip(event.id(), 128).into_owned());
    let rejection = Rejection { claim, member, reason: reason.as_str().into(), event_id };
    Some(Keyed::new(id_of("groupid")?, Fact::Rejected(rejection)))
}

/// The platform sends `phase: result` whenever the agent wrote a result, also one that says that it failed.
fn failed(event: &Event) -> Result<bool, Unfit> {
    let by_phase = event.attribute("phase").is_some_and(|phase| phase.eq_ignore_ascii_case("error"));
    Ok(by_phase || event.is_true(&["stats", "is_error"])?)
}

fn failed_by(rule: &Expression, incoming: &Incoming) -> Result<bool, Unfit> {
    if incoming.verdict().is_verified() && !rule.is_covered(incoming) {
        return Err(Unfit::new(Reason::Expression, "failed_when reads the time, and the event has no signed one"));
    }
    rule.holds(incoming)
}

/// `None` if it is a lane that is to be forgotten.
fn forget(event: &Event) -> Result<Option<Keyed<Fact>>, Unfit> {
    match text(&data(event)?, "group")? {
        // The record's timestamp would do otherwise, and no signature covers that.
        Some(_) if event.attribute("time").is_none() => Err(Unfit::malformed("attribute time is missing")),
        group => Ok(group.map(|group| Keyed::new(group, Fact::Forget).with_record())),
    }
}

#[inline(always)]
fn required<'e>(event: &'e Event, name: &str) -> Result<&'e str, Unfit> {
    id(event, name)?.ok_or_else(|| Unfit::malformed(format!("attribute {name} is missing")))
}

#[inline(always)]
fn id<'e>(event: &'e Event, name: &str) -> Result<Option<&'e str>, Unfit> {
    match event.attribute(name) {
        Some(id) if id.len() > MAX_ID => {
            Err(Unfit::new(Reason::TooLarge, format!("attribute {name} has {} bytes; the limit is {MAX_ID}", id.len())))
        }
        id => Ok(id),
    }
}

fn terms(event: &Event) -> Result<Terms, Unfit> {
    let data = data(event)?;
    let deadline = text(&data, "deadline_utc")?.filter(|text| !text.trim().is_empty()).map(|text| {
        // The field's name gives the zone if its value does not.
        let deadline = text.parse().or_else(|why| format!("{text}Z").parse().map_err(|_| why));
        deadline.map_err(|why| Unfit::malformed(format!("data.deadline_utc is {why}")))
    });
    Ok(Terms {
        label: text(&data, "label")?.map(|label| clip(label, MAX_LABEL).into_owned()),
        lane: id(event, "userkey")?.map(str::to_owned),
        expected: number(&data, "expected")?,
        min_success: number(&data, "min_success")?,
        deadline: deadline.transpose()?,
    })
}

fn completed(event: &Event) -> Result<Option<Fact>, Unfit> {
    let data = data(event)?;
    Ok(match text(&data, "reason")? {
        Some("cancelled") => Some(Fact::Cancelled),
        Some("all") => number(&data, "members")?.map(|members| Fact::AllIn { members }),
        _ => None,
    })
}

/// A group event's data, in which any field may be left out.
fn data(event: &Event) -> Result<Value, Unfit> {
    let data: Value = event.json()?;
    if data.is_object() || data.is_null() { Ok(data) } else { Err(Unfit::malformed("data is not a JSON object")) }
}

fn text<'d>(data: &'d Value, name: &str) -> Result<Option<&'d str>, Unfit> {
    match &data[name] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        _ => Err(Unfit::malformed(format!("data.{name} must be a string or null"))),
    }
}

/// A count, where null and 0 both mean that it is not set.
fn number(data: &Value, name: &str) -> Result<Option<u64>, Unfit> {
    let value = &data[name];
    match whole_number(value) {
        Some(number) => Ok(Some(number).filter(|number| *number > 0)),
        None if value.is_null() => Ok(None),
        None => Err(Unfit::malformed(format!("data.{name} must be a whole number from 0, or null"))),
    }
}
