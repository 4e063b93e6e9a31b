//! What a step is written against. The built-in ones use nothing else.

mod context;
mod incoming;
mod processor;
mod profile;
mod setup;
mod stateless;
mod stored;

pub(crate) use context::{Cause, Effects, Emitted, MAX_PAGE, Payload, SMALL_KEY};
pub use context::{Context, Error, Flag, Result};
pub use incoming::Incoming;
pub use processor::{Keyed, Processor, Query};
pub(crate) use profile::FlagWords;
pub use profile::Profile;
pub use setup::Setup;
pub use stateless::{Forward, Router, Transform};
pub(crate) use stateless::{Made, Sent};
pub use stored::Stored;
