//! A model of a consumer group with cooperative rebalancing, and of an instance's poll loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::link::{Link, Model, Server};
use crate::runtime::{Assigned, Coordinator, Halt, Membership, Revoked, TaskId, lock};
use crate::topology::layout::Layout;

const SESSION_TIMEOUT: Duration = Duration::from_millis(2_500);
const HEARTBEAT: Duration = Duration::from_millis(400);

/// What the broker checks a commit against.
pub struct Proof {
    pub member: u64,
    pub generation: u64,
}

struct Member {
    heard: Instant,
    /// What it owned when it joined this rebalance.
    joined: Option<BTreeSet<TaskId>>,
    assignment: BTreeSet<TaskId>,
    subscription: Vec<TaskId>,
}

#[derive(Default)]
pub struct Group {
    pub tasks: Vec<TaskId>,
    generation: u64,
    members: BTreeMap<u64, Member>,
    last_member: u64,
    rebalancing: bool,
}

enum News {
    None,
    Unknown,
    Assignment(u64, BTreeSet<TaskId>),
}

impl Group {
    /// The broker's only check: the member and the generation, never the partitions.
    pub fn accepts(&self, proof: &Proof) -> bool {
        proof.generation == self.generation && self.members.contains_key(&proof.member)
    }

    pub fn owns(&self, member: u64, task: &TaskId) -> bool {
        self.members.get(&member).is_some_and(|member| member.assignment.contains(task))
    }

    pub fn evict_silent(&mut self) {
        let before = self.members.len();
        self.members.retain(|_, member| member.heard.elapsed() < SESSION_TIMEOUT);
        self.rebalancing |= self.members.len() < before;
    }

    pub fn leave(&mut self, member: u64) {
        self.rebalancing |= self.members.remove(&member).is_some();
    }

    fn join(&mut self, subscription: Vec<TaskId>) -> u64 {
        self.last_member += 1;
        self.members.insert(
            self.last_member,
            Member { heard: Instant::now(), joined: None, assignment: BTreeSet::new(), subscription },
        );
        self.rebalancing = true;
        self.last_member
    }

    fn heartbeat(
        &mut self,
        id: u64,
        generation: u64,
        owned: &BTreeSet<TaskId>,
        rejoin: bool,
        random: &mut fastrand::Rng,
    ) -> News {
        let Some(member) = self.members.get_mut(&id) else { return News::Unknown };
        member.heard = Instant::now();
        // A member hears of one rebalance's outcome before it joins the next.
        if generation == self.generation || (generation == 0 && member.assignment.is_empty()) {
            self.rebalancing |= rejoin;
            member.joined = self.rebalancing.then(|| owned.clone());
            if self.rebalancing && self.members.values().all(|member| member.joined.is_some()) {
                self.assign(random);
            } else if self.rebalancing || generation == self.generation {
                return News::None;
            }
        }
        News::Assignment(self.generation, self.members[&id].assignment.clone())
    }

    /// Shares the tasks out evenly. One that must move goes to nobody until its owner has let it go.
    fn assign(&mut self, random: &mut fastrand::Rng) {
        (self.generation, self.rebalancing) = (self.generation + 1, false);
        let (output, mut free) = (self.tasks.len().div_ceil(self.members.len()), self.tasks.clone());
        random.shuffle(&mut free);
        for member in self.members.values_mut() {
            let owned = member.joined.take().unwrap_or_default();
            member.assignment = free.iter().filter(|task| owned.contains(task)).take(output).cloned().collect();
            free.retain(|task| !owned.contains(task));
        }
        for task in free {
            let takers = self.members.values_mut().filter(|member| member.subscription.contains(&task));
            takers.min_by_key(|member| member.assignment.len()).map(|member| member.assignment.insert(task));
        }
    }
}

/// Takes part in the group until `leave` resolves, or a rebalance shows that the layout has been replaced.
pub async fn poll_loop(
    link: Link,
    (layout, subscription): (Layout, Vec<TaskId>),
    coordinator: Addr<Coordinator>,
    mut leave: oneshot::Receiver<()>,
) {
    let (mut member, mut generation, mut owned, mut rejoin) = (None, 0, BTreeSet::new(), false);
    while leave.try_recv().is_err() {
        let heartbeat = |model: &mut Model| {
            let id = *member.get_or_insert_with(|| model.broker.group.join(subscription.clone()));
            Ok((
                id,
                model.broker.group.heartbeat(id, generation, &owned, std::mem::take(&mut rejoin), &mut model.random),
            ))
        };
        match link.call(Server::Kafka, heartbeat).await {
            Ok((_, News::None)) | Err(_) => sleep(HEARTBEAT).await,
            Ok((_, News::Unknown)) => {
                revoke(&link, &coordinator, std::mem::take(&mut owned).into_iter().collect()).await;
                (member, generation) = (None, 0);
            }
            Ok((id, News::Assignment(new, assignment))) => {
                let lost: Vec<_> = owned.difference(&assignment).cloned().collect();
                rejoin = !lost.is_empty();
                revoke(&link, &coordinator, lost).await;
                let is_current = loop {
                    match link.call(Server::Kafka, |model| Ok(model.rollouts.allow(&layout))).await {
                        Ok(is_current) => break is_current,
                        Err(_) => sleep(HEARTBEAT).await,
                    }
                };
                if !is_current {
                    link.model().count("replaced");
                    link.model().tell(format_args!("{} stands by", link.name));
                    lock(&link.health).stands_by = true;
                    break;
                }
                link.model().note_ready(layout.serial);
                let tasks: Vec<_> = assignment.difference(&owned).cloned().collect();
                link.model().tell(format_args!(
                    "{} is member {id} of generation {new}, and gains {}",
                    link.name,
                    names(&tasks)
                ));
                let proof = Arc::new(Proof { member: id, generation: new });
                coordinator.do_send(Assigned { tasks, membership: Some(Membership { member: id.to_string(), proof }) });
                (generation, owned) = (new, assignment);
            }
        }
    }
    revoke(&link, &coordinator, owned.into_iter().collect()).await;
    let _ = link.call(Server::Kafka, |model| Ok(member.map(|member| model.broker.group.leave(member)))).await;
    coordinator.do_send(Halt);
}

async fn revoke(link: &Link, coordinator: &Addr<Coordinator>, tasks: Vec<TaskId>) {
    if tasks.is_empty() {
        return;
    }
    link.model().tell(format_args!("{} loses {}", link.name, names(&tasks)));
    let (done, heard) = oneshot::channel::<()>();
    coordinator.do_send(Revoked { tasks, done: Box::new(done) });
    // The real loop does not wait for ever either, and safety must not rest on how long it does.
    let patience = Duration::from_millis(link.model().random.u64(..600));
    let _ = timeout(patience, heard).await;
    link.awake().await;
}

fn names(tasks: &[TaskId]) -> String {
    format!("[{}]", tasks.iter().map(TaskId::to_string).collect::<Vec<_>>().join(" "))
}
