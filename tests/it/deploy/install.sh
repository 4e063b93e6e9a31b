#!/usr/bin/env bash
# Installs the last commit as a user would, from a git URL and from the packaged crate, and runs each copy's demo.
# The builds are debug builds in the checkout's target directory, so that they reuse its dependencies.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../../.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$repository/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone -q "$repository" clone
cargo install --quiet --debug --locked --root from-git --git "file://$repository" tidemark

(cd clone && cargo package --quiet --locked --no-verify --target-dir ../packaged)
mkdir crate
tar -xzf packaged/package/tidemark-*.crate -C crate --strip-components 1
cargo install --quiet --debug --locked --root from-crate --path crate

# The demo may need no file but the binary.
rm -rf clone crate
for root in from-git from-crate; do
  "$root/bin/tidemark" demo >"$root/demo.txt"
  for word in unsigned held; do
    grep -q "$word" "$root/demo.txt" || { echo "error: the demo installed $root never says '$word'" >&2; exit 1; }
  done
  echo "$root: the demo ran"
done
cmp from-git/demo.txt from-crate/demo.txt
