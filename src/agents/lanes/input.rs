//! Extracts from an event its lane and a fact.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::events::{self, Consumed, Revision, Seq};
use super::gate::Gate;
use super::limits::{self, json_len};
use super::seen::Fingerprint;
use super::wake::{Arrival, Draft, Fields};
use crate::agents::values::whole_number;
use tidemark::{Event, Keyed, Reason, Unfit};

const NUMBER: &str = "a whole number, 0 or more";

/// What crosses the internal topic. Variants are stored by position, so new ones go last.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fact {
    /// Of the event's `source` and `id`.
    pub(super) event: Fingerprint,
    pub(super) input: Input,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Input {
    Wake(Draft),
    /// An event that names seqs, with its id.
    Request(String, Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Ack(Ack),
    Release(Seq, Draft),
    Import(Part),
    /// It cites a digest, and its force is for entries of every sort.
    Forget(Ack),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ack {
    pub upto: Seq,
    pub cited: Option<Revision>,
    /// The reason for force.
    pub force: Option<String>,
}

pub(super) type Part = events::Import<Draft>;

/// `may_wake` refuses a wake of a lane.
pub(super) fn select(
    event: &Event,
    gate: Gate,
    may_wake: impl Fn(&str) -> Result<(), Unfit>,
) -> Result<Option<Keyed<Fact>>, Unfit> {
    if ![events::WAKE, events::ACK, events::RELEASE, events::IMPORT, events::FORGET].contains(&event.ty()) {
        return Ok(None);
    }
    let text = &*event.json_text()?;
    let fields = object(text).map_err(|why| Unfit::malformed(format!("data {why}")))?;
    if event.ty() == events::FORGET && fields.has("group") && !fields.has("lane") {
        return Ok(None);
    }
    let lane: String = fields.required("lane", "a string").map_err(Unfit::malformed)?;
    if lane.is_empty() {
        return Err(Unfit::malformed("lane is empty"));
    }
    let lane = short("lane", lane, limits::LANE)?;
    if event.ty() == events::WAKE {
        may_wake(&lane)?;
    }
    let keyed = |input| Keyed::new(lane, Fact { event: Fingerprint::of(&[event.source(), event.id()]), input });

    let request = match event.ty() {
        events::WAKE => {
            let draft = Draft::new(text, &fields);
            let held = Arrival::new(&draft, &fields).meet(gate).is_err();
            let keyed = keyed(Input::Wake(draft));
            return Ok(Some(if held { keyed.with_record() } else { keyed }));
        }
        events::ACK => Request::Ack(ack(&fields)?),
        events::FORGET => Request::Forget(seq(&fields, "digest").and_then(|_| ack(&fields))?),
        events::RELEASE => Request::Release(seq(&fields, "seq")?, Draft::new(text, &fields)),
        _ => Request::Import(part(&fields).map_err(Unfit::malformed)?),
    };
    Ok(Some(keyed(Input::Request(short("the event's id", event.id().to_owned(), limits::NOTE)?, request))))
}

fn object(text: &str) -> Result<Fields<'_>, String> {
    serde_json::from_str(text).map_err(|error| match error.is_data() {
        true if text.trim_start().starts_with('{') => format!("has a name that the JSON parser reserves: {error}"),
        true => "is not a JSON object".to_owned(),
        false => format!("is not JSON: {error}"),
    })
}

fn short(name: &str, text: String, max: usize) -> Result<String, Unfit> {
    if text.len() > max {
        return Err(Unfit::new(Reason::TooLarge, format!("{name} is longer than {max} bytes")));
    }
    Ok(text)
}

fn whole(fields: &Fields, name: &str) -> Result<Option<u64>, Unfit> {
    let value = fields.optional(name, NUMBER).map_err(Unfit::malformed)?;
    value
        .map(|value| whole_number(&value).ok_or_else(|| Unfit::malformed(format!("{name} must be {NUMBER}"))))
        .transpose()
}

fn seq(fields: &Fields, name: &str) -> Result<Seq, Unfit> {
    whole(fields, name)?.map(Seq).ok_or_else(|| Unfit::malformed(format!("{name} is missing")))
}

fn ack(fields: &Fields) -> Result<Ack, Unfit> {
    let force: Option<serde_json::Value> = fields.optional("force", "an object").map_err(Unfit::malformed)?;
    let force = force.map(|force| match force["reason"].as_str().filter(|reason| !reason.trim().is_empty()) {
        Some(reason) => short("the reason for force", reason.to_owned(), limits::NOTE),
        None => Err(Unfit::malformed(r#"force needs a reason: {"reason": "..."}"#)),
    });
    Ok(Ack { upto: seq(fields, "upto")?, cited: whole(fields, "digest")?.map(Revision), force: force.transpose()? })
}

fn part(fields: &Fields) -> Result<Part, String> {
    let entries: Vec<Box<RawValue>> = fields.required("entries", "a list")?;
    let draft = |raw: &RawValue| object(raw.get()).map(|fields| Draft::new(raw.get(), &fields));
    let part = Part {
        lane: fields.required("lane", "a string")?,
        import: fields.required("import", "a string")?,
        part: fields.required("part", NUMBER)?,
        parts: fields.required("parts", NUMBER)?,
        consumed_seq: fields.required("consumed_seq", NUMBER)?,
        observed_seq: fields.required("observed_seq", NUMBER)?,
        consumed: fields.required("consumed", "a list of {seq, kind, id, hash}")?,
        entries: entries
            .iter()
            .map(|raw| draft(raw).map_err(|why| format!("an entry {why}")))
            .collect::<Result<_, _>>()?,
    };
    let fits = |row: &Consumed| {
        (Seq(1)..=part.consumed_seq).contains(&row.seq)
            && json_len(&row.kind) <= limits::KIND
            && json_len(&row.id) <= limits::ID
            && row.hash.as_deref().is_none_or(|hash| json_len(hash) <= limits::HASH)
    };
    if part.import.len() > limits::NOTE {
        Err(format!("import is longer than {} bytes", limits::NOTE))
    } else if !(1..=part.parts).contains(&part.part) {
        Err("part must be from 1 to parts".into())
    } else if !(part.consumed_seq.0..=limits::IMPORT_SEQ).contains(&part.observed_seq.0) {
        Err(format!("observed_seq must be from consumed_seq to {}", limits::IMPORT_SEQ))
    } else if part.consumed.len() + part.entries.len() > limits::IMPORT_ROWS {
        Err(format!("a part has at most {} rows", limits::IMPORT_ROWS))
    } else if !part.consumed.iter().all(fits) || !part.consumed.is_sorted_by(|a, b| a.seq < b.seq) {
        Err("consumed rows must have rising seqs up to consumed_seq, and fields within a wake's limits".into())
    } else {
        Ok(part)
    }
}
