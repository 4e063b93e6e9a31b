//! Gets an instance ready to join the group: makes its topology the current one, or stands by while another is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep, timeout};

use super::probes::ask_kafka;
use super::{Service, redis_probes};
use crate::engine::Plan;
use crate::kafka::{Cluster, Manifest, Obstacle, Topics};
use crate::maintenance;
use crate::runtime::{Dependency, InstanceStatus, Phase, until_answered};
use crate::schema_registry::SchemaRegistry;
use crate::topology::change::Change;
use crate::topology::layout::{Layout, Standing};
use crate::topology::rollouts::Rank;

/// How often an instance that stands by reads the manifest.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A live instance tells Redis of itself more often than this.
const HEARTBEAT: Duration = Duration::from_secs(3);

/// An instance's topology, once that is the current one and the servers are fit for it.
pub(super) struct Entered {
    /// With each processor on its own store.
    pub plan: Arc<Plan>,
    pub layout: Layout,
    pub topics: Topics,
    /// The topics that the group shares out.
    pub subscription: Vec<String>,
    pub registry: Option<Arc<SchemaRegistry>>,
}

pub(super) struct Entrant<'a> {
    service: &'a Service,
    /// The manifest's when it was first read.
    renewals: Option<u32>,
    /// It has been in the group, or has stood by.
    has_started: bool,
}

impl<'a> Entrant<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self { service, renewals: None, has_started: false }
    }

    /// Waits for the servers, and for as long as the topology is a replaced one.
    pub async fn enter(&mut self) -> anyhow::Result<Entered> {
        let Service { topology, board, redis, .. } = self.service;
        let mut manifest = self.ask(&topology.plan, Topics::open_manifest).await?;
        loop {
            if let Some(why) = manifest.obstacle_since(*self.renewals.get_or_insert(manifest.renewals)) {
                bail!(why);
            }
            let first = Change::first(&topology.plan, manifest.resets.generation).layout;
            let is_replaced = manifest.rollouts.rank(&first.fingerprint) == Rank::Replaced;
            // That of a first start which failed binds nothing.
            let stands = |current: &&Layout| {
                manifest.has_run(&topology.plan)
                    || **current == Layout { serial: current.serial, ..first.clone() }
                    || is_replaced
            };
            let Some(current) = manifest.rollouts.current.as_ref().filter(stands) else {
                manifest = self.record(&manifest, manifest.inferred_layout(&topology.plan).unwrap_or(first)).await?;
                continue;
            };
            redis.set_stores(current.stores_by_name());
            if is_replaced && (self.has_started || !self.is_alone().await?) {
                self.has_started = true;
                if board.set_standing_by(true) {
                    tracing::warn!(
                        "this topology has been replaced, so the instance stands by; `tidemark plan --apply` makes it current again"
                    );
                }
                sleep(LOOK_EVERY).await;
            } else {
                if board.set_standing_by(false) {
                    tracing::info!("this topology is to be current again");
                }
                if let Some(entered) = self.begin(&manifest).await? {
                    self.has_started = true;
                    return Ok(entered);
                }
            }
            let read = move |kafka: &_, plan: &_| {
                let mut manifest = manifest.clone();
                Ok(manifest.refresh(kafka, plan).map(|()| manifest)?)
            };
            manifest = self.ask(&topology.plan, read).await?;
        }
    }

    /// Checks and prepares all that the topology needs, and only then makes it current. So one that cannot run stops no
    /// other. `None` if another has been made current meanwhile.
    async fn begin(&self, manifest: &Manifest) -> anyhow::Result<Option<Entered>> {
        let (Service { topology, board, redis, .. }, known) = (self.service, manifest.clone());
        let mut change =
            self.ask(&topology.plan, move |kafka, plan| Ok(maintenance::change(kafka, plan, &known)?)).await?;
        if !change.refusals.is_empty() {
            bail!(change.refusals.join("\n"));
        }
        let (plan, known) = (Arc::new(change.layout.bind(&topology.plan)), manifest.clone());
        let mut topics = self.ask(&plan, move |kafka, plan| Topics::prepare(kafka, plan, known.clone())).await?;
        redis_probes::check_shards(&plan, redis, &topics.metadata, board).await?;
        let registry = SchemaRegistry::of(&plan).map_err(anyhow::Error::msg)?.map(Arc::new);
        for (registry, (topic, formats)) in registry.iter().cycle().zip(&plan.sink_formats) {
            until_answered(board, async || registry.register(topic, formats).await)
                .await
                .map_err(anyhow::Error::msg)?;
        }
        let mut subscription = self.ask(&plan, |kafka, plan| Ok(kafka.source_topics(plan)?)).await?;
        subscription.extend((0..plan.processors.len()).map(|processor| plan.input_topic(processor)));

        if !manifest.rollouts.allow(&change.layout) {
            if change.adds_a_store() {
                let read = subscription.clone();
                change.begin_at(&self.ask(&plan, move |kafka, _| Ok(kafka.ends(&read)?)).await?);
            }
            topics.manifest = self.record(&topics.manifest, change.layout.clone()).await?;
            if topics.manifest.rollouts.current.as_ref() == Some(&change.layout) {
                change.notes.iter().for_each(|note| tracing::info!("the topology has changed: {note}"));
            }
        }
        let Some(layout) = topics.manifest.rollouts.current.clone().filter(|it| it.continues(&change.layout)) else {
            return Ok(None);
        };
        for store in layout.with(Standing::Unused).filter(|store| store.part_of == store.name) {
            let name = &store.name;
            tracing::warn!(
                "processor {name} is gone from the topology, and its state is kept until `tidemark drop {name}`"
            );
        }
        redis.set_stores(layout.stores_by_name());
        Ok(Some(Entered { plan: layout.bind(&plan).into(), layout, topics, subscription, registry }))
    }

    /// The manifest, after a layout has been offered to it.
    async fn record(&self, manifest: &Manifest, layout: Layout) -> anyhow::Result<Manifest> {
        let manifest = manifest.clone();
        let append = move |kafka: &_, plan: &_| {
            let mut manifest = manifest.clone();
            Ok(manifest.append_layout(kafka, plan, &layout).map(|_| manifest)?)
        };
        self.ask(&self.service.topology.plan, append).await
    }

    /// True if no other instance is alive, but for those that are starting with the same topology.
    ///
    /// One that was killed stays in the group for a session and in Redis for a while, so those have to show life.
    async fn is_alone(&self) -> anyhow::Result<bool> {
        let (Service { topology, redis, kafka, instance, board, .. }, mut began) = (self.service, Instant::now());
        let mut was_away = false;
        let is_peer =
            |other: &InstanceStatus| other.phase == Phase::Starting && other.topology == topology.plan.fingerprint();
        loop {
            let asked_after = began.elapsed();
            let mut others = match timeout(HEARTBEAT, redis.instances()).await {
                Ok(Ok(others)) => others,
                _ if topology.plan.processors.is_empty() => Vec::new(),
                // Others may be waiting for Redis too, outside the group.
                _ => {
                    board.set_missing(
                        Dependency::Redis,
                        Some("Redis does not say which instances are alive; trying again".into()),
                    );
                    sleep(LOOK_EVERY).await;
                    (began, was_away) = (Instant::now(), true);
                    continue;
                }
            };
            others.retain(|other| other.instance != *instance && !is_peer(other));
            if others.iter().any(|other| i128::from(other.silence) < asked_after.as_millis() as i128) {
                return Ok(false);
            }
            let members = self.ask(&topology.plan, |kafka, plan| Ok(kafka.members(&plan.application)?)).await?;
            if members == 0 && (others.is_empty() && !was_away || asked_after >= HEARTBEAT) {
                return Ok(true);
            }
            if began.elapsed() >= kafka.session_timeout() + 2 * HEARTBEAT {
                return Ok(false);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        plan: &Arc<Plan>,
        ask: impl Fn(&Cluster, &Plan) -> Result<T, Obstacle> + Send + Sync + 'static,
    ) -> anyhow::Result<T> {
        let (kafka, plan) = (self.service.kafka.clone(), plan.clone());
        ask_kafka(&self.service.board, move || ask(&kafka, &plan)).await
    }
}
