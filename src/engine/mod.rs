//! Takes records through a plan. It is pure: `run`, `replay`, `test` and the simulation all drive it.

mod erased;
mod plan;
mod tally;
mod tracer;

pub(crate) use erased::{AnyProcessor, AnyRouter};
pub(crate) use plan::{Node, Outlet, Plan, Source, Start, Target, TopicSettings};
pub(crate) use tally::Tally;
pub(crate) use tracer::{Hop, Traced, Tracer};
