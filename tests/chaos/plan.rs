//! The faults that a seed stands for.

use std::time::Duration;

use fastrand::Rng;

use self::Kind::*;
use crate::options::{Options, RedisForm};

pub const INSTANCES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// SIGKILL, and a new start under the same name or a new one.
    Kill,
    /// SIGSTOP past the group's timeout, then SIGCONT.
    Freeze,
    /// A frozen instance is replaced by one of the same name, and then wakes beside it.
    Twin,
    /// SIGTERM, and a new start.
    Leave,
    /// One more instance comes, and goes again.
    Join,
    /// SIGTERM, and a new start with this build.
    Upgrade,
    /// SIGKILL of the only broker, and a new start.
    RestartBroker,
    /// SIGKILL of the broker that has this role, and a new start up to 8 s later.
    KillLeader,
    KillGroupCoordinator,
    KillTransactionCoordinator,
    KillController,
    FreezeBroker,
    /// Each broker in turn is stopped cleanly and started again.
    RollBrokers,
    /// For one broker or for all.
    CutKafka,
    /// For one instance or for all.
    CutRedis,
    FreezeRedis,
    /// In a Cluster, with a replica that lacks the last writes.
    KillRedis,
    FlushRedis,
    /// Redis starts again from an old snapshot.
    RollBackRedis,
    /// A replica is promoted while its master lives.
    FailOverRedis,
    /// A master is at its `maxmemory`.
    FillRedis,
    /// A shard's slot moves to another master, a random half of its keys at a time.
    Reshard,
}

/// The kinds of fault that can befall these servers.
pub fn kinds(brokers: usize, redis: RedisForm) -> Vec<Kind> {
    let of_brokers: &[_] = match brokers {
        1 => &[RestartBroker],
        _ => &[KillLeader, KillGroupCoordinator, KillTransactionCoordinator, KillController, FreezeBroker, RollBrokers],
    };
    let of_redis: &[_] = match redis {
        RedisForm::Node => &[CutRedis, KillRedis, FlushRedis, RollBackRedis, FailOverRedis],
        RedisForm::Sentinel => &[FreezeRedis, KillRedis, FlushRedis, RollBackRedis, FailOverRedis, FillRedis],
        RedisForm::Cluster => &[FreezeRedis, KillRedis, FlushRedis, FailOverRedis, FillRedis, Reshard],
    };
    [&[Kill, Freeze, Twin, Leave, Join], of_brokers, &[CutKafka], of_redis].concat()
}

/// What a fault takes hold of. The faults of one burst have different targets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Instance(usize),
    Newcomer,
    Broker,
    KafkaLink,
    RedisLink,
    Redis,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub target: Target,
    /// From the start of its burst.
    pub delay: Duration,
    /// Decides its length and other details.
    pub seed: u64,
}

/// A roll from an earlier build, one instance at a time. While both builds run, tasks go back and forth between them.
pub fn upgrade(seed: u64, loses_redis: bool) -> Vec<Vec<Fault>> {
    let (mut rng, on) = (Rng::with_seed(seed), |kind, place| Some((kind, Target::Instance(place))));
    let flush = loses_redis.then_some((FlushRedis, Target::Redis));
    let before = [on(Leave, 2), on(Kill, 1)];
    let during = [on(Upgrade, 0), on(Kill, 0), flush, on(Freeze, 1), on(Upgrade, 1), on(Leave, 0), on(Kill, 2)];
    let faults = before.into_iter().chain(during).chain([on(Upgrade, 2), flush, on(Leave, 1)]).flatten();
    faults.map(|(kind, target)| vec![Fault { kind, target, delay: Duration::ZERO, seed: rng.u64(..) }]).collect()
}

/// Bursts of overlapping faults. Every kind comes once before any comes again.
pub fn bursts(options: &Options) -> Vec<Vec<Fault>> {
    let (mut rng, only) = (Rng::with_seed(options.seed), &options.kinds);
    let mut deck = if only.is_empty() { kinds(options.brokers, options.redis) } else { only.clone() };
    let mut kinds = Vec::new();
    while kinds.len() < options.faults {
        rng.shuffle(&mut deck);
        kinds.extend(&deck);
        if only.is_empty() && kinds.len() == deck.len() {
            // From here on, more of the faults that race with a hand-off.
            let of_redis = match options.redis {
                RedisForm::Node => CutRedis,
                RedisForm::Sentinel => FreezeRedis,
                RedisForm::Cluster => Reshard,
            };
            deck.extend([Kill, Kill, Kill, Freeze, Freeze, Freeze, Leave, Join, CutKafka, of_redis]);
        }
    }
    kinds.truncate(options.faults);

    let mut bursts = Vec::new();
    while !kinds.is_empty() {
        let (mut burst, size) = (Vec::<Fault>::new(), rng.usize(2..=5));
        kinds.retain(|&kind| {
            let target = match kind {
                Kill | Freeze | Twin | Leave | Upgrade => Target::Instance(rng.usize(..options.instances)),
                Join => Target::Newcomer,
                RestartBroker
                | KillLeader
                | KillGroupCoordinator
                | KillTransactionCoordinator
                | KillController
                | FreezeBroker
                | RollBrokers => Target::Broker,
                CutKafka => Target::KafkaLink,
                CutRedis => Target::RedisLink,
                FreezeRedis | KillRedis | FlushRedis | RollBackRedis | FailOverRedis | FillRedis | Reshard => {
                    Target::Redis
                }
            };
            let later = burst.len() == size || burst.iter().any(|fault| fault.target == target);
            if !later {
                // The first falls on steady work, and the others at any point of the recovery from it.
                let delay = Duration::from_millis(if burst.is_empty() { 0 } else { rng.u64(..3500) });
                burst.push(Fault { kind, target, delay, seed: rng.u64(..) });
            }
            later
        });
        bursts.push(burst);
    }
    bursts
}
