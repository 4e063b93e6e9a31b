//! The routes by which an agent with only HTTP waits for digests, and acks.

mod ack;
mod digest;

use std::time::Duration;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};
use tidemark::Period;
use tidemark::http::{Host, Problem, Request, Response, Routes};

use super::groups::View;
use super::lanes::events::{Digest, Watermark};

const LONGEST_WAIT: Period = Period::minutes(10);

pub(super) struct Delivery(Host);

impl Routes for Delivery {
    fn document() -> (&'static str, Map<String, Value>) {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        let mut schemas = settings.for_serialize().into_generator();
        schemas.subschema_for::<Digest>();
        schemas.subschema_for::<Watermark>();
        schemas.subschema_for::<View>();
        (include_str!("openapi.yaml"), schemas.take_definitions(true))
    }

    fn new(host: Host) -> Self {
        let listed = host.topology().role(super::roles::PROCESSOR);
        if let Some((kid, _)) = host.kid().zip(listed).filter(|(kid, listed)| !listed.iter().any(|it| it == kid)) {
            tracing::warn!(
                "the signing key {kid:?} is not in the role processor, so nobody will believe what it signs"
            );
        }
        Self(host)
    }

    async fn answer(&self, request: Request) -> Result<Response, Problem> {
        match request.operation.as_str() {
            "lanes.ack" => ack::send(&self.0, &request).await,
            _ => digest::get(&self.0, request).await,
        }
    }
}

/// The parameter `wait`, which may also be whole seconds.
fn wait(request: &Request) -> Result<Option<Duration>, Problem> {
    let read = |text: &String| {
        let period = match text.trim_end_matches(['m', 's']).parse::<u32>() {
            Ok(0) => Ok(Period::seconds(0)),
            _ => text.parse().map(Period::seconds).or_else(|_| text.parse()),
        };
        let period = period.ok().filter(|period| *period <= LONGEST_WAIT);
        let why = || Problem::bad_request(format!("wait must be a period of at most {LONGEST_WAIT}, such as 30s"));
        period.map(|period| Duration::from_millis(period.millis().unsigned_abs())).ok_or_else(why)
    };
    request.query.get("wait").map(read).transpose()
}
