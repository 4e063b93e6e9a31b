//! `tidemark audit`: checks digests and watermarks against each other, from record lines or the live topics.

mod history;
mod report;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, IsTerminal};
use std::ops::ControlFlow;
use std::path::PathBuf;

use self::report::{Auditor, Report};
use super::output::{notice, print, print_json};
use super::target::{Live, LiveArgs, processor_of, provenance};
use crate::agents::lanes::{ALARMS, DIGESTS, WATERMARKS};
use tidemark::command::LineReader;
use tidemark::command::{Format, Usage};
use tidemark::{Registry, Topology};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Record lines of digests, watermarks and alarms, in any order of topics; stdin without FILE
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the topology's topics. This is the default where there is a topology and no input
    #[arg(long = "live", conflicts_with = "files")]
    from_topics: bool,
    /// The topic of lines that name none
    #[arg(long, default_value = "digests")]
    topic: String,
    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    live: LiveArgs,
}

impl Args {
    /// False on a violation, or on a record that could not be read or is not believed.
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<bool> {
        let no_input = || io::stdin().is_terminal() || io::stdin().lock().fill_buf().is_ok_and(<[u8]>::is_empty);
        let is_live = self.from_topics || (self.files.is_empty() && self.live.topology.is_some() && no_input());
        let report = if is_live { self.read_topics(registry)? } else { self.read_lines(registry)? };
        match self.format {
            Format::Text => print(&report.to_string())?,
            Format::Json => print_json(&report)?,
        }
        Ok(report.ok)
    }

    fn auditor(&self, topology: &Topology) -> Result<Auditor, Usage> {
        provenance(topology, self.live.processor.as_deref()).map(Auditor::new)
    }

    fn read_lines(&self, registry: &Registry) -> Result<Report, Usage> {
        let topology = self.live.topology.as_ref().map(|_| self.live.topology(registry)).transpose()?;
        let mut reader = LineReader::open(&self.files, Some(&self.topic)).map_err(Usage)?;
        let (mut auditor, mut unreadable) = (topology.map_or(Ok(Auditor::default()), |it| self.auditor(&it))?, 0);
        while let Some(line) = reader.next() {
            if let Err(bad) =
                line.and_then(|line| auditor.read(line.origin(), line.record()).map_err(|why| reader.bad(why)))
            {
                notice(bad);
                unreadable += 1;
            }
        }
        Ok(auditor.finish(unreadable))
    }

    fn read_topics(&self, registry: &Registry) -> anyhow::Result<Report> {
        let topology = self.live.topology(registry)?;
        let mut processors = topology.processors("lanes");
        if processors.is_empty() || self.live.processor.is_some() {
            processors = vec![processor_of(&topology, "lanes", self.live.processor.as_deref())?];
        }
        let (mut topics, mut digests) = (Vec::new(), Vec::new());
        for processor in processors {
            let live = Live { topology: topology.clone(), processor: processor.into(), servers: &self.live.servers };
            topics.extend([live.needed_sink(WATERMARKS)?].into_iter().chain(live.sink(ALARMS)));
            digests.push(live.needed_sink(DIGESTS)?);
        }
        // Digests are read last, so that they reach at least as far as the watermarks that rest on them.
        topics.retain(|topic| !digests.contains(topic));
        for list in [&mut topics, &mut digests] {
            list.sort();
            list.dedup();
        }

        let kafka = self.live.servers.kafka()?;
        let (mut auditor, mut unreadable) = (self.auditor(&topology)?, 0);
        for topic in topics.iter().chain(&digests) {
            notice(format_args!("reading {topic}"));
            kafka.read_all(topic, |origin, record| {
                if let Err(why) = auditor.read(origin, record) {
                    notice(format_args!("{topic}/{}@{}: {why}", origin.partition, origin.offset));
                    unreadable += 1;
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(auditor.finish(unreadable))
    }
}
