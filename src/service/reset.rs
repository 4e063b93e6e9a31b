//! Clears an application, so that it starts again from its sources as a new generation.

use std::collections::BTreeMap;

use anyhow::bail;
use serde::Serialize;

use crate::engine::Plan;
use crate::kafka::{Cluster, Entry, Internal, Manifest};
use crate::redis::Redis;
use crate::runtime::{Edge, Shard};

/// What a reset clears.
#[derive(Serialize)]
pub(crate) struct Reset {
    pub application: String,
    /// The internal topics that exist.
    pub topics: Vec<String>,
    /// How many shards Redis has.
    pub shards: usize,
    /// The generation that follows.
    pub generation: u32,
    pub applied: bool,
}

impl Reset {
    /// Finds what a reset would clear, and clears it if `apply`. It blocks on Kafka. One cut short can be run again.
    pub async fn run(plan: &Plan, kafka: &Cluster, redis: &Redis, apply: bool) -> anyhow::Result<Self> {
        let application = &plan.application;
        let refuse_if_live = || match kafka.client.members(application)? {
            0 => Ok(()),
            live => bail!(
                "application {application} has live instances ({live}); stop them first. A killed one counts until the group times it out"
            ),
        };
        refuse_if_live()?;
        let mut manifest = Manifest::default();
        manifest.refresh(kafka, plan)?;

        // The manifest also knows the processors and partitions that the topology no longer has.
        let (prefix, mut sizes) = (format!("{application}-"), BTreeMap::new());
        let mut names: Vec<_> = Internal::of_generation(plan).into_iter().map(|topic| topic.name).collect();
        sizes.extend(plan.processors.iter().map(|node| (node.name.clone(), plan.partitions)));
        for (name, known) in &manifest.topics {
            let Some(processor) = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix("-changelog")) else {
                continue;
            };
            let input = format!("{prefix}{processor}-input");
            if manifest.topics.contains_key(&input) {
                let size = sizes.entry(processor.to_owned()).or_default();
                *size = known.partitions.max(*size);
                names.extend([name.clone(), input]);
            }
        }
        names.sort();
        names.dedup();
        let topics: Vec<_> = kafka.client.topics(&names)?.into_keys().collect();
        let each = |(processor, size): (&String, &i32)| {
            (0..*size).map(|partition| Shard { processor: processor.clone(), partition }).collect::<Vec<_>>()
        };
        let all: Vec<Shard> = sizes.iter().flat_map(each).collect();
        let mut shards = 0;
        for shard in &all {
            match redis.meta(shard).await {
                Err(away @ crate::runtime::Fault::Away(_)) => return Err(away.into()),
                Ok(None) => {}
                Ok(_) | Err(_) => shards += 1,
            }
        }
        let report = Self {
            application: application.clone(),
            topics,
            shards,
            generation: manifest.generation + 1,
            applied: apply,
        };
        if !apply {
            return Ok(report);
        }

        Internal::manifest(plan).ensure(kafka, plan)?;
        let resumed = manifest.resetting;
        manifest.append(kafka, plan, &[Entry::Resetting])?;
        // An instance that joined before the mark is seen now, and one that joins after it sees the mark.
        if let Err(live) = refuse_if_live() {
            if !resumed {
                manifest.append(kafka, plan, &[Entry::CalledOff])?;
            }
            return Err(live);
        }
        kafka.client.delete_group(application)?;
        for topic in &report.topics {
            kafka.delete(topic)?;
        }
        for shard in &all {
            redis.remove(shard).await?;
        }
        redis.withdraw_all().await?;
        let mut ends = BTreeMap::new();
        for source in &plan.sources {
            ends.insert(source.topic.to_string(), kafka.offsets(&source.topic, Edge::End)?);
        }
        manifest.append(kafka, plan, &[Entry::Reset { ends }])?;
        Ok(report)
    }
}
