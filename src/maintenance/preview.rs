//! Says what starting a topology would change, and lets an operator choose it as the next.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{Deployment, Loss};
use crate::engine::Plan;
use crate::kafka::{self, Cluster, Entry, Manifest, Obstacle, Topics};
use crate::runtime::changelog::{self, Logged};
use crate::runtime::{InstanceStatus, Phase};
use crate::topology::change::{Change, Note};
use crate::topology::layout::Standing;
use crate::topology::rollouts::{Choice, Rank};

/// How long an instance that stands by may take to be back in the group.
const WAKING: Duration = Duration::from_secs(30);

/// The most records of a changelog that are read to tell its type.
const SAMPLE: usize = 200_000;

#[derive(Serialize)]
pub(crate) struct Preview {
    pub application: String,
    pub has_run: bool,
    /// How this topology stood in the application, before any `--apply`.
    pub topology: Rank,
    pub can_start: bool,
    pub changes: Vec<Note>,
    /// The state that no processor would have.
    pub unused: Vec<Loss>,
    pub refusals: Vec<String>,
    /// Why its topics could not be checked.
    pub unchecked: Option<String>,
    pub applied: bool,
}

impl Deployment<'_> {
    /// The edits of the `accepted` steps are said to leave the meaning of their state as it is.
    pub async fn preview(&self, accepted: &[String], apply: bool) -> Result<Preview> {
        let Self { plan, kafka, .. } = *self;
        let (mut manifest, fingerprint) = (self.manifest()?, plan.fingerprint());
        let (rank, has_run) = (manifest.rollouts.rank(&fingerprint), manifest.layout(plan).is_some());
        let mut choice = Choice { fingerprint, accepted: accepted.to_vec() };
        let earlier = manifest.rollouts.chosen.replace(choice.clone());
        choice.accepted.extend(earlier.iter().filter(|_| rank == Rank::Chosen).flat_map(|it| it.accepted.clone()));
        manifest.rollouts.chosen = Some(choice.clone());

        let Change { layout, notes, mut refusals, .. } =
            if has_run { change(kafka, plan, &manifest)? } else { Change::first(plan, manifest.resets.generation) };
        let mut unchecked = None;
        if refusals.is_empty() || manifest.obstacle().is_some() {
            match Topics::inspect(kafka, &layout.bind(plan), manifest.clone()) {
                Ok(()) => {}
                // The ACLs for a new topic may come with the same release, after this.
                Err(Obstacle::Kafka(error)) if error.is_denial() => unchecked = Some(error.to_string()),
                Err(Obstacle::Kafka(error)) => return Err(error.into()),
                Err(Obstacle::Gone(why) | Obstacle::Refusal(why)) => refusals = vec![why],
            }
        }
        let (unused, can_start) = (self.losses(layout.with(Standing::Unused)).await?, refusals.is_empty());
        // The current topology is chosen only to take back the choice of another.
        if apply && can_start && has_run && (rank != Rank::Current || earlier.is_some()) {
            manifest.append(kafka, plan, &[Entry::Choice(choice)])?;
            self.await_waking().await;
        }
        let (application, applied) = (plan.application.clone(), apply && can_start);
        Ok(Preview {
            application,
            has_run,
            topology: rank,
            can_start,
            changes: notes,
            unused,
            refusals,
            unchecked,
            applied,
        })
    }

    /// An instance that stands by is ready all along, so only this can tell when its topology has taken over.
    async fn await_waking(&self) {
        let (began, fingerprint) = (Instant::now(), self.plan.fingerprint());
        while began.elapsed() < WAKING {
            let mut own = self.redis.instances().await.unwrap_or_default();
            own.retain(|it| it.topology == fingerprint && it.silence < 3_000);
            if own.is_empty() || own.iter().any(|it: &InstanceStatus| it.phase == Phase::Working) {
                return;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}

/// What starting a plan would do. Where the type of some state was never recorded, its changelog is looked at.
pub(crate) fn change(kafka: &Cluster, plan: &Plan, manifest: &Manifest) -> Result<Change, kafka::Error> {
    let mut rollouts = manifest.rollouts.clone();
    rollouts.current = rollouts.current.or_else(|| manifest.inferred_layout(plan));
    let mut change = rollouts.change(plan, manifest.resets.generation);
    let accepted = rollouts.accepted(&plan.fingerprint());
    for step in plan.processors.iter().filter(|step| !accepted.contains(&step.part_of)) {
        let own = change.layout.store_of(&step.name).map(|store| store.id());
        let mut old = rollouts.current.iter().flat_map(|layout| &layout.stores);
        let Some(old) = old.find(|old| Some(old.id()) == own && old.meaning.kind.is_none()) else { continue };
        // The first release had no step whose state depends on its options.
        if step.profile.usual_field.is_some() || !step.meaning.options.is_empty() {
            let (name, kind) = (&step.name, &step.kind);
            if lacks(kafka, &plan.store_topics(old.id()).changelog, step.profile.usual_field)? {
                change.refusals.push(format!(
                    "processor {name} cannot keep its state, which is not of type {kind}; change the type back, or give \
                     the step a new name and no `was` to begin with no state"
                ));
            }
        }
    }
    Ok(change)
}

/// True if a changelog has changes, and is known to have none of a field of this name.
fn lacks(kafka: &Cluster, changelog: &str, field: Option<&str>) -> Result<bool, kafka::Error> {
    let (mut changes, mut is_found) = (0, false);
    kafka.read_all(changelog, &mut |_, record| {
        if let Ok(Logged::Change(change)) = changelog::read(record) {
            (changes, is_found) = (changes + 1, field == Some(&*change.name));
        }
        let is_decided = is_found || changes >= if field.is_some() { SAMPLE } else { 1 };
        if is_decided { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(!is_found && (1..SAMPLE).contains(&changes))
}
