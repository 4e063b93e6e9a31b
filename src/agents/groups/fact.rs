//! Extracts from the platform's events what a group needs of them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agents::platform::Kind;
use tidemark::text::clip;
use tidemark::{Event, Keyed, Reason, Time, Unfit};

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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
            Self::Frame { member } | Self::Terminal { member, .. } => Some(member),
            Self::Rejected(rejection) => rejection.member.as_deref(),
            Self::Started(_) | Self::Cancelled | Self::AllIn { .. } => None,
        }
    }
}

/// The fact of an event that was not rejected, if groups have a use for it.
pub(super) fn of(event: &Event) -> Result<Option<Keyed<Fact>>, Unfit> {
    let Some(kind) = Kind::of(event) else { return Ok(None) };
    if matches!(kind, Kind::Frame | Kind::Terminal) && event.attribute("groupid").is_none() {
        return Ok(None);
    }
    let group = required(event, "groupid")?;
    let keyed = |fact| Keyed::new(group, fact);
    Ok(match kind {
        Kind::Frame => Some(keyed(Fact::Frame { member: required(event, "correlationid")?.into() }).idempotent()),
        Kind::Terminal => {
            Some(keyed(Fact::Terminal { member: required(event, "correlationid")?.into(), failed: failed(event)? }))
        }
        Kind::Started => Some(keyed(Fact::Started(terms(event)?))),
        Kind::Completed => completed(event)?.map(keyed),
    })
}

/// The fact of a rejected terminal or group event.
pub(super) fn of_rejected(event: &Event, reason: Reason) -> Option<Keyed<Fact>> {
    let id_of = |name| id(event, name).ok().flatten();
    let (claim, member) = match Kind::of(event)? {
        Kind::Frame => return None,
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
    let whole = || value.as_f64().filter(|n| n.fract() == 0.0 && (0.0..9e15).contains(n)).map(|n| n as u64);
    match value.as_u64().or_else(whole) {
        Some(number) => Ok(Some(number).filter(|number| *number > 0)),
        None if value.is_null() => Ok(None),
        None => Err(Unfit::malformed(format!("data.{name} must be a whole number from 0, or null"))),
    }
}
