//! Sends events to a processor through Kafka, and waits for what comes of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use serde::Serialize;

use super::target::{Live, LiveArgs};
use crate::agents::lanes::ALARMS;
use crate::agents::lanes::events::{self, Alarm, AlarmKind, new_event};
use tidemark::command::Signer;
use tidemark::command::SigningArgs;
use tidemark::command::{Format, Usage};
use tidemark::command::{Kafka, Sender, Tail};
use tidemark::{Event, Period, Record};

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
    kafka: Kafka,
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
        if !live.topology.reads(&topic) {
            return Err(Usage(format!("--topic: no source of the topology reads {topic}")).into());
        }
        let kafka = live.servers.kafka()?;
        if !kafka.has_topic(&topic)? {
            bail!("the topic {topic} does not exist; create it, as `run` waits for it too");
        }
        // An ack that raises an alarm is still answered by its watermark.
        let alarms = live.sink(ALARMS).filter(|_| ty != events::ACK);
        let watched = alarms.as_deref().into_iter().chain([live.topology.dead_letter()]);
        let complaints = watched.filter_map(|topic| kafka.follow(topic).ok()).collect();
        Ok(Self {
            complaints,
            sender: kafka.sender()?,
            kafka,
            signer,
            ty,
            topic,
            timeout: args.timeout,
            sent: Vec::new(),
        })
    }

    /// What is written to a topic from now on.
    pub fn follow(&self, topic: &str) -> anyhow::Result<Tail> {
        self.kafka.follow(topic)
    }

    /// Sends one event, and gives its id once the broker has it.
    pub fn send(&mut self, key: &str, data: &impl Serialize) -> anyhow::Result<String> {
        let (id, mut record) = new_event(self.ty, "tidemark:cli", key, data).map_err(|why| anyhow!(why))?;
        if let Some(signer) = &self.signer {
            signer.sign(&mut record)?;
        }
        let patience = self.patience();
        self.sender.send(&self.topic, &record, patience)?;
        self.sent.push(id.clone());
        Ok(id)
    }

    /// Calls `look`, which should take about [`PAUSE`], until it has the answer or a sent event is turned down.
    pub fn wait<T>(&mut self, mut look: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
        let began = Instant::now();
        loop {
            let answer = look();
            let mut complaint = None;
            let mut visit = |record: &Record| complaint = complaint.take().or_else(|| complaint_in(record, &self.sent));
            self.complaints.retain_mut(|tail| tail.poll(Duration::ZERO, &mut visit).is_ok());
            let is_late = began.elapsed() >= self.patience();
            let fate = format!("the event is in {}, and takes effect whenever it is read", self.topic);
            match (complaint, answer) {
                (Some(complaint), _) => bail!(complaint),
                (None, Ok(Some(answer))) => return Ok(answer),
                (None, Ok(None)) if is_late => {
                    bail!(
                        "no answer within {}; is `tidemark run` running, with this topology? Note that {fate}",
                        self.timeout
                    )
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
