//! Clears an application, so that it starts again from its sources as a new generation.

use anyhow::Result;
use serde::Serialize;

use super::{AgedOut, Deployment, Loss, shards};
use crate::kafka::Entry;
use crate::runtime::Fault;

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
    pub state: Vec<Loss>,
    /// What cannot be read again, so that the state that came of it is lost for good.
    pub aged_out: Vec<AgedOut>,
    pub instances: usize,
    /// Why no instance can start now, if none can.
    pub obstacle: Option<String>,
    pub applied: bool,
}

impl Deployment<'_> {
    /// Finds what a reset would clear, and clears it if `apply`.
    pub async fn reset(&self, apply: bool) -> Result<Reset> {
        let Self { plan, kafka, redis, .. } = *self;
        let mut manifest = self.manifest()?;
        if apply {
            self.refuse_if_live()?;
        }
        let (stores, mut in_redis) = (self.stores(&manifest), 0);
        for shard in shards(&stores) {
            match redis.meta(&shard).await {
                Err(away @ Fault::Away(_)) => return Err(away.into()),
                Ok(None) => {}
                Ok(_) | Err(_) => in_redis += 1,
            }
        }
        let mut topics = self.existing_topics(&stores)?;
        topics.extend(kafka.topic(&plan.staging_topic()).ok().flatten().map(|_| plan.staging_topic()));
        let (layout, sources) = (manifest.layout(plan).unwrap_or_default(), kafka.source_topics(plan)?);
        let report = Reset {
            application: plan.application.clone(),
            topics,
            shards: in_redis,
            generation: manifest.highest_generation() + 1,
            state: self.losses(layout.stores.iter()).await?,
            aged_out: sources
                .iter()
                .filter_map(|topic| self.aged_out(topic, |_| Some(0)).transpose())
                .collect::<Result<_>>()?,
            instances: self.members()?,
            obstacle: manifest.obstacle(),
            applied: apply,
        };
        if !apply {
            return Ok(report);
        }

        self.shut_out(&mut manifest, Entry::Resetting)?;
        kafka.delete_group(&plan.application)?;
        report.topics.iter().try_for_each(|topic| kafka.delete(topic))?;
        self.remove_shards(&stores).await?;
        redis.withdraw_all().await?;
        let end = manifest.reset(kafka.ends(&kafka.source_topics(plan)?)?);
        manifest.append(kafka, plan, &[end])?;
        Ok(report)
    }
}
