//! What a processor is written against. The built-in processors use nothing else.

mod context;
mod processor;
mod setup;
mod stored;

pub(crate) use context::{Cause, Effects, Emitted, MAX_PAGE, SMALL_KEY};
pub use context::{Context, Error, Flag, Result};
pub use processor::{Keyed, Processor, Query, Router};
pub use setup::Setup;
pub use stored::Stored;
