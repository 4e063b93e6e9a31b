//! A deterministic simulation: the real actors, hand-off, commit and restore, on modelled servers and virtual time.
//!
//! `TIDEMARK_SIM_SEED=N` repeats one seed, and `TIDEMARK_SIM_SEEDS=N` sets how many are run.

mod broker;
mod check;
mod counter;
mod group;
mod link;
mod redis;
mod replayed;
mod rolling;
mod totals;
mod wire;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use self::counter::Chain;
use self::replayed::{BACKFILL, FOREIGN_KEY, QUIET, Replayed};
use self::rolling::Rolled;
use self::totals::Totals;
use self::world::{Job, Story, plan, simulate};
use super::lock;
use crate::engine::Plan;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

fn run<J: Job>(plan: &Arc<Plan>, seed: u64) -> Story {
    let paused = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    actix::System::with_tokio_rt(paused).block_on(simulate::<J>(plan.clone(), seed))
}

/// Each seed must pass. A simulation whose faults never bit would pass whatever the code did, so each of `mishaps`
/// must come about too.
fn run_seeds<J: Job>(count: u64, mishaps: &[&str]) {
    let (plan, only) = (plan::<J>(), setting("TIDEMARK_SIM_SEED"));
    let seeds = only.map_or(0..setting("TIDEMARK_SIM_SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    let (next, failure, seen) = (AtomicU64::new(seeds.start), Mutex::new(None), Mutex::new(BTreeMap::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds.end) {
            let story = catch_unwind(AssertUnwindSafe(|| run::<J>(&plan, seed)))
                .unwrap_or_else(|_| Story { broken: vec!["a panic".into()], ..Story::default() });
            story.counts.iter().for_each(|(what, count)| *lock(&seen).entry(*what).or_insert(0) += count);
            if !story.broken.is_empty() {
                next.store(seeds.end, Ordering::Relaxed);
                lock(&failure).get_or_insert((seed, story));
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    if let Some((seed, story)) = lock(&failure).take() {
        panic!("{}\nTIDEMARK_SIM_SEED={seed} repeats this: {}", story.log.join("\n"), story.broken.join("; "));
    }
    let seen = lock(&seen);
    println!("{seen:?}");
    for what in mishaps {
        assert!(only.is_some() || seen.contains_key(what), "no seed led to: {what}");
    }
}

#[test]
fn no_seed_loses_repeats_or_lets_a_stale_owner_write() {
    let mishaps = [
        "aborted",
        "unknown",
        "timed out",
        "torn",
        "confirmed late",
        "lease",
        "state",
        "server",
        "panic",
        "capacity",
        "stale offsets refused",
        "fenced write refused",
        "wiped",
        "fired",
        "reread",
        "moved back",
    ];
    run_seeds::<Chain>(2_000, &mishaps);
}

#[test]
fn no_seed_lets_a_replaced_topology_take_a_later_record() {
    run_seeds::<Rolled>(400, &["replaced", "stood by", "stale offsets refused", "torn", "wiped", "fired"]);
}

#[test]
fn no_seed_upsets_an_aggregate_over_a_table() {
    run_seeds::<Totals>(400, &["aborted", "unknown", "torn", "lease", "state", "fenced write refused", "wiped"]);
}

#[test]
fn no_seed_changes_a_backfill_through_a_join_and_two_windows() {
    run_seeds::<Replayed<BACKFILL>>(
        120,
        &["aborted", "unknown", "torn", "state", "wiped", "paused", "waited for a table"],
    );
}

#[test]
fn no_seed_keeps_the_windows_of_a_quiet_topic_open_or_closes_them_early() {
    run_seeds::<Replayed<QUIET>>(60, &["aborted", "torn", "wiped", "paused"]);
}

#[test]
fn no_seed_upsets_a_join_by_a_foreign_key_or_a_stream_that_waits_for_it() {
    run_seeds::<Replayed<FOREIGN_KEY>>(60, &["aborted", "torn", "wiped", "waited for a table"]);
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let plan = plan::<Chain>();
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| run::<Chain>(&plan, seed));
        assert!(first.log.len() > 10);
        assert_eq!(first.log, second.log);
    }
}
