//! The faults that a seed stands for.

use std::time::Duration;

use fastrand::Rng;

use self::Kind::*;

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
    RestartBroker,
    CutKafka,
    /// For one instance or for all.
    CutRedis,
    KillRedis,
    FlushRedis,
    /// Redis starts again from an old snapshot.
    RollBackRedis,
    /// A replica that lacks the last writes is promoted, and the old primary answers READONLY.
    FailOverRedis,
}

#[rustfmt::skip]
pub const KINDS: [Kind; 12] = [
    Kill, Freeze, Twin, Leave, Join, RestartBroker, CutKafka, CutRedis, KillRedis, FlushRedis, RollBackRedis,
    FailOverRedis,
];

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

/// Bursts of overlapping faults. Every kind comes once before any comes again.
pub fn bursts(seed: u64, faults: usize, only: &[Kind]) -> Vec<Vec<Fault>> {
    let mut rng = Rng::with_seed(seed);
    let mut deck = if only.is_empty() { &KINDS } else { only }.to_vec();
    let mut kinds = Vec::new();
    while kinds.len() < faults {
        rng.shuffle(&mut deck);
        kinds.extend(&deck);
        if only.is_empty() && kinds.len() == KINDS.len() {
            // From here on, more of the faults that race with a hand-off.
            deck.extend([Kill, Kill, Kill, Freeze, Freeze, Freeze, Leave, Join, CutKafka, CutRedis]);
        }
    }
    kinds.truncate(faults);

    let mut bursts = Vec::new();
    while !kinds.is_empty() {
        let (mut burst, size) = (Vec::<Fault>::new(), rng.usize(2..=5));
        kinds.retain(|&kind| {
            let target = match kind {
                Kill | Freeze | Twin | Leave => Target::Instance(rng.usize(..INSTANCES)),
                Join => Target::Newcomer,
                RestartBroker => Target::Broker,
                CutKafka => Target::KafkaLink,
                CutRedis => Target::RedisLink,
                KillRedis | FlushRedis | RollBackRedis | FailOverRedis => Target::Redis,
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
