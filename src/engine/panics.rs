//! Turns a panic in a processor or a router into a value, so that it costs one record and not a partition.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::record::{Reason, Unfit};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    /// Where the panic that is being caught began.
    static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs a call of the logic named `name`. Logic is pure, so a panic leaves nothing half done.
///
/// Nothing is printed: most such panics come from a run whose effects would have been dropped anyway.
pub(super) fn catch<T>(name: &str, call: impl FnOnce() -> T) -> Result<T, Unfit> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match CATCHING.get() {
            true => PLACE.set(panic.location().map(ToString::to_string)),
            false => usual(panic),
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    CATCHING.set(outer);
    result.map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        let place = PLACE.take().map(|place| format!(" at {place}")).unwrap_or_default();
        Unfit::new(Reason::Panic, format!("processor {name} panicked{place}: {}", message.unwrap_or("no message")))
    })
}
