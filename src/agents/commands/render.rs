//! `tidemark render`: turns the digests among record lines into pages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Once;

use super::output::{DigestFormat, Printer, notice};
use super::target::provenance;
use crate::agents::lanes::events::{self, Digest, Revision};
use crate::agents::roles::Provenance;
use tidemark::command::{LineReader, TopologyArg, Usage};
use tidemark::{Event, Record, Registry};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Record lines, as `kcat -C -J` or `replay --format json` print them; stdin without FILE
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this lane's digests
    #[arg(long, allow_hyphen_values = true)]
    lane: Option<String>,
    /// Only the last digest of each lane
    #[arg(long)]
    last: bool,
    /// The topic of lines that name none
    #[arg(long, default_value = "digests")]
    topic: String,
    /// The topology. Where it lists the role `processor`, only digests that such a key signed are believed
    #[arg(short = 't', long, env = "TIDEMARK_TOPOLOGY", value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Believe only this lanes processor
    #[arg(long, value_name = "NAME", requires = "topology")]
    processor: Option<String>,
    /// How to print them
    #[arg(long, value_enum, default_value_t = DigestFormat::Text)]
    format: DigestFormat,
}

/// The event in a record, unless the record holds none or is a dead letter. It is an error if a record that has one
/// of these types cannot be read.
pub(super) fn event_of<'a>(record: &'a Record, types: &[&str]) -> Result<Option<Event<'a>>, String> {
    let claims = |ty: &&str| record.header("ce_type") == Some(ty.as_bytes());
    match Event::decode(record) {
        _ if record.header("tidemark.reason").is_some() => Ok(None),
        Ok(event) => Ok(types.contains(&event.ty()).then_some(event)),
        Err(why) if types.iter().any(claims) => Err(why.to_string()),
        Err(_) => Ok(None),
    }
}

/// For an event whose signature, if it has one, will not be checked.
pub(super) fn note_if_signed(event: &Event) {
    static NOTED: Once = Once::new();
    if event.attribute("signature").is_some() {
        NOTED.call_once(|| notice("signatures are not checked; give -t a topology that lists the role processor"));
    }
}

/// What a line comes to.
enum Found {
    Digest(Box<Digest>),
    Unbelieved(String),
    Other,
}

/// Believes a digest only if a processor signed it, and it is later than all of its lane before it.
struct Sceptic {
    provenance: Provenance,
    /// By the processor and the lane.
    highest: BTreeMap<(String, String), Revision>,
}

impl Args {
    /// False if a line could not be read.
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<bool> {
        let topology = self.topology.clone().map(|file| TopologyArg { file }.load(registry)).transpose()?;
        let provenance = topology.map(|it| provenance(&it, self.processor.as_deref())).transpose()?.flatten();
        let mut sceptic = provenance.map(|provenance| Sceptic { provenance, highest: BTreeMap::new() });
        let mut reader = LineReader::open(&self.files, Some(&self.topic)).map_err(Usage)?;
        let (mut printer, mut latest, mut sound) = (Printer::new(self.format), BTreeMap::new(), true);
        while let Some(line) = reader.next() {
            match line.and_then(|line| self.read(line.record(), sceptic.as_mut()).map_err(|why| reader.bad(why))) {
                Ok(Found::Digest(digest)) if self.last => _ = latest.insert(digest.lane.clone(), digest),
                Ok(Found::Digest(digest)) => printer.print(&digest)?,
                Ok(Found::Unbelieved(why)) => notice(reader.bad(format!("the digest is not believed: {why}"))),
                Ok(Found::Other) => {}
                Err(bad) => {
                    notice(bad);
                    sound = false;
                }
            }
        }
        latest.values().try_for_each(|digest| printer.print(digest))?;
        if printer.printed == 0 {
            notice("the input has no digest to render");
        }
        Ok(sound)
    }

    fn read(&self, record: &Record, sceptic: Option<&mut Sceptic>) -> Result<Found, String> {
        let Some(event) = event_of(record, &[events::DIGEST])? else { return Ok(Found::Other) };
        if sceptic.is_none() {
            note_if_signed(&event);
        }
        if let Some(Err(why)) = sceptic.as_ref().map(|sceptic| sceptic.provenance.check(&event)) {
            return Ok(Found::Unbelieved(why));
        }
        let digest: Digest =
            serde_json::from_slice(event.data()).map_err(|why| format!("it is not a digest: {why}"))?;
        if self.lane.as_ref().is_some_and(|lane| *lane != digest.lane) {
            return Ok(Found::Other);
        }
        if let Some(sceptic) = sceptic {
            let processor = event.source().split('?').next().unwrap_or_default();
            let highest = sceptic.highest.entry((processor.into(), digest.lane.clone())).or_default();
            if digest.revision <= *highest {
                return Ok(Found::Unbelieved(format!("it is replayed, as {} comes after {highest}", digest.revision)));
            }
            *highest = digest.revision;
        }
        Ok(Found::Digest(digest.into()))
    }
}
