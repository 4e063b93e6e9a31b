//! The `tidemark` binary: the command line with the built-in processors.

use std::ffi::{c_int, c_long};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the Rust bindings do not name. It has this number in mimalloc 2 and 3.
const PURGE_DELAY: c_int = 15;

unsafe extern "C" {
    /// `MIMALLOC_*` variables still win.
    safe fn mi_option_set_default(option: c_int, value: c_long);
}

fn main() -> std::process::ExitCode {
    // Batches come and go many times a second. With the default of 1,000 ms, freed memory swells the peak.
    mi_option_set_default(PURGE_DELAY, 50);
    tidemark::main(tidemark::Registry::default())
}
