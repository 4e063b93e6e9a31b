//! What a step is written against. The built-in ones use nothing else.

mod context;
mod incoming;
mod processor;
mod profile;
mod row;
mod setup;
mod shape;
mod stateless;
mod stored;

pub(crate) use context::{Cause, Effects, Emitted, MAX_PAGE, Payload, SMALL_KEY};
pub use context::{Context, Error, Flag, Result, Undo};
pub use incoming::Incoming;
pub use processor::{Keyed, Processor, Query};
pub(crate) use profile::FlagWords;
pub use profile::Profile;
pub use row::Row;
pub use setup::Setup;
pub use shape::Shape;
pub use stateless::{Forward, Router, Transform};
pub(crate) use stateless::{MAX_MADE, MAX_OUTPUTS, Made, Sent};
pub use stored::Stored;
