//! `POST /v1/lanes/{lane}/acks`. The ack goes through Kafka like any other, and so meets the one clamp.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tidemark::Event;
use tidemark::http::{Host, Problem, Request, Response};
use tokio::time::timeout;

use crate::agents::lanes::WATERMARKS;
use crate::agents::lanes::events::{self, Ack, Revision, Seq, Watermark, new_event};
use crate::agents::roles::{Provenance, writer};
use crate::agents::values::whole_number;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn send(host: &Host, request: &Request) -> Result<Response, Problem> {
    let (topology, Request { processor, key: lane, .. }) = (host.topology(), request);
    let (ack, patience) = (read(lane, &request.body).map_err(Problem::bad_request)?, super::wait(request)?);
    let Some(&topic) = topology.sources(processor, events::ACK).first() else {
        return Err(Problem::new(501, format!("no source of processor {processor} admits {}", events::ACK)));
    };
    let (id, record) = new_event(events::ACK, "tidemark:http", lane, &ack).map_err(|why| Problem::new(500, why))?;
    let unanswered = Response::json(202, &json!({"lane": lane, "ack": id, "requested": ack.upto}));
    let Some(sink) = topology.sink(processor, WATERMARKS) else {
        return host.send(topic, record).await.map(|()| unanswered);
    };

    let mut watermarks = host.follow(sink, lane.as_bytes()).await?;
    host.send(topic, record).await?;
    let provenance = Provenance::of(topology, &[processor]).filter(|_| topology.signs(sink));
    let answer = |event: Event| {
        let is_own = event.ty() == events::WATERMARK && writer(topology, &event) == Some(processor);
        let watermark = event.json::<Watermark>().ok().filter(|watermark| is_own && watermark.ack == id)?;
        provenance.as_ref().is_none_or(|it| it.check(&event).is_ok()).then_some(watermark)
    };
    let answered = async {
        loop {
            if let Some(watermark) = Event::decode(&watermarks.next().await).ok().and_then(answer) {
                return Response::json(200, &json!(watermark));
            }
        }
    };
    Ok(timeout(patience.unwrap_or(PATIENCE), answered).await.unwrap_or(unanswered))
}

/// The event is made anew from the two numbers, so nothing else that a caller sends is signed.
fn read(lane: &str, body: &[u8]) -> Result<Ack, String> {
    const FORM: &str = r#"send {"upto": SEQ, "digest": REVISION}, with a digest's ack.upto and its revision"#;
    let fields: Map<String, Value> =
        serde_json::from_slice(body).map_err(|_| format!("the body is no JSON object; {FORM}"))?;
    if fields.contains_key("force") {
        return Err("force is not possible over HTTP; an operator can run `tidemark ack --force`".into());
    }
    if let Some((name, _)) = fields
        .iter()
        .find(|(name, value)| !matches!(&***name, "upto" | "digest") && (*name != "lane" || *value != lane))
    {
        return Err(format!("the field {:?} has no place here; {FORM}", tidemark::text::clip(name, 80)));
    }
    let number = |name: &str| {
        fields
            .get(name)
            .and_then(whole_number)
            .ok_or_else(|| format!("{name} is required, and must be a whole number; {FORM}"))
    };
    Ok(Ack { lane: lane.into(), upto: Seq(number("upto")?), digest: Some(Revision(number("digest")?)), force: None })
}
