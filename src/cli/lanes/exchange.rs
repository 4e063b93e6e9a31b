//! Sends events to a lane through Kafka, and waits for what comes of them.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use serde::Serialize;

use super::target::{Live, LiveArgs};
use crate::agents::lanes::ALARMS;
use crate::agents::lanes::events::{self, Alarm, AlarmKind};
use crate::cli::common::{Format, Usage};
use crate::cli::groups::SigningArgs;
use crate::kafka::{Cluster, Sender, Tail};
use crate::record::{Event, Period, Record, Time};
use crate::runtime::Edge;
use crate::trust::Signer;

/// How long one look for an answer takes.
pub(super) const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(super) struct SendArgs {
    /// How to print the outcome
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
    #[command(flatten)]
    signing: SigningArgs,
    /// The topic to write to; by default the one source of the processor that admits the event
    #[arg(long)]
    topic: Option<String>,
    /// How long to wait for the lane's answer
    #[arg(long, default_value = "30s", value_name = "PERIOD", value_parser = parse_timeout)]
    timeout: Period,
    #[command(flatten)]
    pub live: LiveArgs,
}

fn parse_timeout(text: &str) -> Result<Period, String> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) { format!("{text}s").parse() } else { text.parse() }
}

pub(super) struct Exchange {
    /// Readers of dead letters and alarms. They only explain a failure, so one that cannot be read is left out.
    complaints: Vec<Tail>,
    sender: Sender,
    cluster: Cluster,
    signer: Option<Signer>,
    ty: &'static str,
    topic: Arc<str>,
    timeout: Period,
    /// The ids of the events sent.
    sent: Vec<String>,
}

impl Exchange {
    /// Gets ready to send events of one type.
    pub fn open(live: &Live, args: &SendArgs, ty: &'static str) -> anyhow::Result<Self> {
        let signer = args.signing.signer()?;
        let topic = args.topic.as_deref().map_or_else(|| live.source(ty), |topic| Ok(topic.into()))?;
        if live.plan.source_of(&topic).is_none() {
            return Err(Usage(format!("--topic: no source of the topology reads {topic}")).into());
        }
        let cluster = live.servers.kafka()?;
        if cluster.topic(&topic)?.is_none() {
            bail!("the topic {topic} does not exist; create it, as `run` waits for it too");
        }
        // An ack that raises an alarm is still answered by its watermark.
        let alarms = live.sink(ALARMS).filter(|_| ty != events::ACK);
        let watched = alarms.iter().chain([&live.plan.dead_letter]);
        let complaints = watched.filter_map(|topic| follow(&cluster, topic).ok()).collect();
        Ok(Self {
            complaints,
            sender: cluster.sender()?,
            cluster,
            signer,
            ty,
            topic,
            timeout: args.timeout,
            sent: Vec::new(),
        })
    }

    /// What is written to a topic from now on.
    pub fn follow(&self, topic: &str) -> anyhow::Result<Tail> {
        follow(&self.cluster, topic)
    }

    /// Sends one event, and gives its id once the broker has it.
    pub fn send(&mut self, lane: &str, data: &impl Serialize) -> anyhow::Result<String> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|why| anyhow!("the system gave no random bytes: {why}"))?;
        let id = hex::encode(random);
        let value = Some(serde_json::to_vec(data)?.into());
        let mut record = Record { key: Some(lane.as_bytes().into()), value, ..Record::default() };
        record.push_header("ce_specversion", "1.0");
        record.push_header("ce_id", &*id);
        record.push_header("ce_source", "tidemark:cli");
        record.push_header("ce_type", self.ty);
        record.push_header("ce_time", Time::now().to_string());
        record.push_header("content-type", "application/json");
        if let Some(signer) = &self.signer {
            signer.sign(&mut record)?;
        }
        self.sender.send(&self.topic, None, &record)?;
        self.sender.flush(self.patience())?;
        self.sent.push(id.clone());
        Ok(id)
    }

    /// Calls `look`, which should take about [`PAUSE`], until it has the answer or a sent event is turned down.
    pub fn wait<T>(&mut self, mut look: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
        let began = Instant::now();
        loop {
            let answer = look();
            let mut complaint = None;
            let mut visit = |record: &Record| {
                complaint = complaint.take().or_else(|| complaint_in(record, &self.sent));
                ControlFlow::Continue(())
            };
            self.complaints.retain_mut(|tail| tail.poll(Duration::ZERO, &mut |_, record| visit(record)).is_ok());
            let is_late = began.elapsed() >= self.patience();
            let fate = format!("the event is in {}, and takes effect whenever it is read", self.topic);
            match (complaint, answer) {
                (Some(complaint), _) => bail!(complaint),
                (None, Ok(Some(answer))) => return Ok(answer),
                (None, Ok(None)) if is_late => {
                    bail!("no answer within {}; is `tidemark run` running? Note that {fate}", self.timeout)
                }
                (None, Err(error)) if is_late => return Err(error.context(format!("no answer, though {fate}"))),
                (None, Err(_)) => std::thread::sleep(PAUSE),
                (None, Ok(None)) => {}
            }
        }
    }

    fn patience(&self) -> Duration {
        Duration::from_millis(self.timeout.millis().unsigned_abs())
    }
}

/// What is committed to an output topic from now on.
pub(super) fn follow(cluster: &Cluster, topic: &str) -> anyhow::Result<Tail> {
    let offsets = cluster.offsets(topic, Edge::Stable)?;
    if offsets.is_empty() {
        bail!("the topic {topic} does not exist; has `tidemark run` been started?");
    }
    Ok(cluster.tail(topic, &offsets)?)
}

/// What a dead letter or a `refused` alarm says of one of these events.
fn complaint_in(record: &Record, ids: &[String]) -> Option<String> {
    let event = Event::decode(record).ok()?;
    let header = |name| record.header(name).map(String::from_utf8_lossy);
    if let Some(reason) = header("tidemark.reason") {
        let advice = if reason == "unsigned" { "; sign it with --key and --kid" } else { "" };
        let detail = header("tidemark.detail").unwrap_or_default();
        return ids
            .iter()
            .any(|id| id == event.id())
            .then(|| format!("it became a dead letter, {reason}: {detail}{advice}"));
    }
    let alarm: Alarm = event.json().ok().filter(|_| event.ty() == events::ALARM)?;
    (alarm.kind == AlarmKind::Refused && ids.contains(alarm.cause.as_ref()?))
        .then(|| format!("refused: {}", alarm.detail))
}
