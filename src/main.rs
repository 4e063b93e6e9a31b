//! The `tidemark` binary: the command line with the built-in processors.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tidemark::main(tidemark::Registry::default())
}
