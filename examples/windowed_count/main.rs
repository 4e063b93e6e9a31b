//! The whole `tidemark` command line, with one more processor type.
//!
//! ```sh
//! cargo run --example windowed_count -- replay -t examples/windowed_count/topology.yaml examples/windowed_count/views.jsonl
//! ```

mod count;

fn main() -> std::process::ExitCode {
    tidemark::main(tidemark::Registry::general().processor::<count::WindowedCount>("windowed_count"))
}
