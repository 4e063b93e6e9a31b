# shellcheck shell=bash
# Where the tools live, for the scripts beside this one. tests/it/support/process.rs looks in the same place.

services=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
tools=${TIDEMARK_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tidemark}
export services tools
export PATH=$tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }
