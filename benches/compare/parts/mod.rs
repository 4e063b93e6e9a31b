//! The measurements, one module for each kind.

mod aggregate;
mod cluster;
mod delivery;
mod failover;
mod join;
mod lanes;
mod large;
mod latency;
mod limits;
mod network;
mod nexmark;
mod outage;
mod replay;
mod scaling;
mod state;
mod throughput;
mod windows;

use crate::bench::Bench;
use crate::options::Part;

pub fn run(part: Part, bench: &Bench) {
    eprintln!("{}:", part.name());
    match part {
        Part::Signed => throughput::signed(bench),
        Part::Unsigned => throughput::unsigned(bench),
        Part::Latency => latency::run(bench),
        Part::State => state::memory_and_takeover(bench),
        Part::Nexmark => nexmark::run(bench),
        Part::Distant => network::distant(bench),
        Part::TotalCpu => cluster::total(bench),
        Part::LightCpu => cluster::light(bench),
        Part::Idle => network::idle(bench),
        Part::Limits => limits::run(bench),
        Part::Handoff => state::handoff(bench),
        Part::Lanes => lanes::run(bench),
        Part::Burst => delivery::burst(bench),
        Part::Waiting => delivery::waiting(bench),
        Part::Large => large::run(bench),
        Part::Aggregate => aggregate::run(bench),
        Part::Backfill => windows::backfill(bench),
        Part::Closing => windows::closing(bench),
        Part::Join => join::run(bench),
        Part::Replay => replay::run(bench),
        Part::Scaling => scaling::run(bench),
        Part::Tracing => throughput::tracing(bench),
        Part::Tenfold => throughput::tenfold(bench),
        Part::Outage => outage::run(bench),
        Part::Failover => failover::run(bench),
    }
}
