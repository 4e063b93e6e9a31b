//! Builds a topology of closures over serde types. It makes the same plan as a file does.
//!
//! ```
//! use tidemark::streams::{Format, Job, Topic};
//! use tidemark::{Record, testing::Driver};
//!
//! let job = Job::new("word-count", "dead-letters");
//! job.stream(Topic::new("lines", Format::string()))
//!     .flat_map(|line| line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>())
//!     .group_by(|word| word.clone())
//!     .count("counts")
//!     .to(Topic::new("counts", Format::json()));
//!
//! let mut driver = Driver::of(&job.build()?);
//! driver.send_record("lines", Record::default().with_value("To be or not to be"))?;
//! let last = driver.take("counts")?.pop().unwrap();
//! assert_eq!((last.key(), last.json()), (Some("be"), 2.into()));
//! # Ok::<(), tidemark::Error>(())
//! ```
//!
//! A wrong type does not compile:
//!
//! ```compile_fail,E0308
//! # use tidemark::streams::{Format, Job, Topic};
//! # let job = Job::new("word-count", "dead-letters");
//! job.stream(Topic::new("lines", Format::string())).to(Topic::new("lengths", Format::long()));
//! ```
//!
//! Closures must be pure. A record that is not of its type, or on which a closure panics, is a dead letter. So is a
//! tombstone in a stream, unless the type is an `Option`. Between steps, values are as JSON has them.
//! A closure that gets the key makes its result unverified, since no signature covers that.

mod convert;
mod fold;
mod grouped;
mod job;
mod joins;
mod stream;
mod table;
mod topic;
mod windows;

pub use convert::Data;
pub use grouped::{GroupedStream, GroupedTable, Store};
pub use job::Job;
pub use joins::{AsOf, StreamJoin, TableJoin, Within};
pub use stream::{Ports, Stream};
pub use table::Table;
pub use topic::{Format, Topic};
pub use windows::{Window, WindowResults, Windowed, WindowedGroups, WindowedRows};

/// A pure closure's bounds, beside its signature.
pub trait Pure: Send + Sync + 'static {}

impl<F: Send + Sync + 'static> Pure for F {}
