//! The groups job, its input and its checker. They share no code with the product, and benches/compare uses them too.

mod findings;
pub mod ledger;
mod topics;
mod workload;

pub use self::findings::Findings;
pub use self::ledger::Outputs;
pub use self::topics::{consumer, header, scan};
pub use self::workload::{GROUP_SIZE, Workload};
