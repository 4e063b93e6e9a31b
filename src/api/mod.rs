//! What a processor is written against. The built-in processors use nothing else.

mod context;
mod processor;
mod setup;

pub(crate) use context::{Cause, Effects, Emitted};
pub use context::{Context, Error, Flag, Result};
pub use processor::{Keyed, Processor, Query, Router};
pub use setup::Setup;
