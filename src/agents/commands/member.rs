//! `tidemark group --member`: what a member answered, read from its source topic and checked again.

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::group::signer;
use super::output::{notice, print, print_json};
use crate::agents::groups::{Row, Trust};
use crate::agents::platform::Kind;
use tidemark::command::{Format, Origin, Servers};
use tidemark::text::{Page, Tone, plain};
use tidemark::{Event, Topology};

pub(super) fn print_answer(
    topology: &Topology,
    servers: &Servers,
    group: &str,
    Row { standing: member, time, answer }: &Row,
    format: Format,
) -> anyhow::Result<()> {
    let (id, status) = (&*member.id, member.status.as_str());
    ensure!(member.status.is_terminal(), "member {id:?} has not answered: it is {status}");
    let place = answer.as_ref().with_context(|| {
        format!("member {id:?} {status}, but where is not known: an earlier version or an earlier processor read it")
    })?;
    let (origin, at) = (
        Origin::new(&place.topic, place.partition, place.offset),
        format!("{}/{}@{}", place.topic, place.partition, place.offset),
    );
    let record = servers.kafka()?.read(origin)?;
    let record = record
        .with_context(|| format!("member {id:?} {status}, but its answer at {at} is past its topic's retention"))?;

    let event = Event::decode(&record).ok();
    if let Some(event) = &event {
        let verdict =
            topology.judge(event, Some(origin)).map_err(|why| anyhow!("the record at {at} is rejected now: {why}"))?;
        let was = signer(member.trust, member.kid.as_deref());
        ensure!(
            member.trust == Trust::Unverified || verdict.kid() == member.kid.as_deref(),
            "the record at {at} is not {was}"
        );
    } else if member.trust == Trust::Verified {
        bail!("the record at {at} is no longer an event");
    }
    match event.as_ref().filter(|event| Kind::of(event).is_some()) {
        Some(event) => {
            let names = ["groupid", "correlationid"].map(|name| event.attribute(name));
            let is_its = Kind::of(event) == Some(Kind::Terminal) && names == [Some(group), Some(id)];
            ensure!(is_its, "the record at {at} is not this member's terminal");
        }
        None => notice(format_args!("the record at {at} is no terminal itself; a step made one of it")),
    }

    // Of a key that is there twice, the one counts that a signature covers.
    let parsed = event.as_ref().map_or_else(|| record.json::<Value>(), Event::json);
    let bytes = event.as_ref().map_or(record.value().unwrap_or_default(), Event::data);
    let data = parsed.unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    if format == Format::Json {
        let answer = json!({
            "group": group, "member": id, "status": status, "trust": member.trust, "kid": member.kid, "time": time,
            "topic": place.topic, "partition": place.partition, "offset": place.offset, "data": data,
        });
        return Ok(print_json(&answer)?);
    }
    let mut page = Page::default();
    page.line(Tone::Heading, &format!("Member {} of group {}: {status}", plain(id), plain(group)));
    page.line(
        Tone::Plain,
        &format!("  {}, at {time}, from {}", signer(member.trust, member.kid.as_deref()), plain(&at)),
    );
    page.heading("Answer");
    let text = data.as_str().map_or_else(|| format!("{data:#}"), str::to_owned);
    text.lines().for_each(|line| page.line(Tone::Plain, &format!("  {}", plain(line))));
    Ok(print(&page.to_string())?)
}
