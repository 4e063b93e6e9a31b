//! The `tidemark` binary: the command line with the built-in processors.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Few arenas and small caches, since librdkafka has dozens of threads. What a burst has freed is soon given back.
#[expect(unsafe_code, reason = "jemalloc reads its settings from the symbol of this name")]
#[unsafe(export_name = "malloc_conf")]
static ALLOCATOR_SETTINGS: &u8 = &c"narenas:2,tcache_max:4096,dirty_decay_ms:1000".to_bytes_with_nul()[0];

fn main() -> std::process::ExitCode {
    tidemark::main(tidemark::Registry::default())
}
