#!/usr/bin/env bash
# Fuzzes each parser with libFuzzer for SECONDS (default 60). An input that fails is left in target/fuzz/.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-60}
work=target/fuzz

# With a target named, build scripts are not instrumented.
host=$(rustc --print host-tuple)
RUSTFLAGS="-C opt-level=1 -C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=4 \
  -C llvm-args=-sanitizer-coverage-inline-8bit-counters -C llvm-args=-sanitizer-coverage-pc-table \
  -C llvm-args=-sanitizer-coverage-trace-compares" \
  cargo build --locked --target "$host" --target-dir "$work" --features fuzz --example fuzz

for target in line event signature expression format; do
  corpus=$work/corpus/$target
  mkdir -p "$corpus"
  cat tests/fuzz/seeds.txt tests/data/vectors/signatures.jsonl | split -l 1 - "$corpus/seed-"
  echo "Fuzzing the $target parser for $seconds s"
  FUZZ_TARGET=$target "$work/$host/debug/examples/fuzz" "$corpus" -max_total_time="$seconds" -max_len=4096 -timeout=5 \
    -verbosity=0 -print_final_stats=1 -artifact_prefix="$work/$target-" 2>&1 | grep -v " # Uses: "
done
