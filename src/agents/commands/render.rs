//! `tidemark render`: turns the digests among record lines into pages.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::output::{DigestFormat, Printer, notice};
use crate::agents::lanes::events::{self, Digest};
use tidemark::command::LineReader;
use tidemark::command::Usage;
use tidemark::{Event, Record};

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

fn digest_of(record: &Record) -> Result<Option<Digest>, String> {
    let parse = |event: Event| serde_json::from_slice(event.data()).map_err(|why| format!("it is not a digest: {why}"));
    event_of(record, &[events::DIGEST])?.map(parse).transpose()
}

impl Args {
    /// False if a line could not be read.
    pub(super) fn run(self) -> anyhow::Result<bool> {
        let mut reader = LineReader::open(&self.files, Some(&self.topic)).map_err(Usage)?;
        let (mut printer, mut latest, mut sound) = (Printer::new(self.format), BTreeMap::new(), true);
        while let Some(line) = reader.next() {
            match line.and_then(|line| digest_of(line.record()).map_err(|why| reader.bad(why))) {
                Ok(Some(digest)) if self.lane.as_ref().is_some_and(|lane| *lane != digest.lane) => {}
                Ok(Some(digest)) if self.last => _ = latest.insert(digest.lane.clone(), digest),
                Ok(Some(digest)) => printer.print(&digest)?,
                Ok(None) => {}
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
}
