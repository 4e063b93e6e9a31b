#!/usr/bin/env bash
# Fails if a module of the crate in DIR (default src) uses one that is not before it in LAYERS, which rules out cycles too.
set -euo pipefail
cd "${1:-$(dirname "$0")/../../src}"

LAYERS=(
  text record trust state api engine
  expr topology steps streams
  runtime
  kafka redis schema_registry telemetry http maintenance service testing cli
  agents internals
)
# These name the crate as `tidemark`, and outside.rs shows that they use only what it exports.
PUBLIC_ONLY=" steps agents "

# A file's code, without comments and without the tests at its end.
code() {
  awk '/^mod tests \{/ { exit } !/^ *\/\// { print FNR ":" $0 }' "$1"
}

failed=0
complain() {
  echo "$1" >&2
  failed=1
}

while read -r file; do
  module=${file%%[/.]*}
  allowed=" "
  for layer in "${LAYERS[@]}"; do
    allowed+="$layer "
    [ "$layer" = "$module" ] && break
  done
  [[ $allowed == *" $module "* ]] || complain "$file: add $module to LAYERS"
  # As many `super::` as this reach the crate's root.
  slashes=${file//[^\/]/}
  depth=$((${#slashes} + 1))
  [[ $file == */mod.rs ]] && depth=$((depth - 1))
  roots="crate::|tidemark::|(super::){$depth}"
  if [[ $PUBLIC_ONLY == *" $module "* ]]; then
    allowed=" $module "
    roots="crate::|(super::){$depth}|tidemark::internals"
  fi
  while IFS=: read -r line text; do
    while read -r used; do
      [[ $allowed == *" ${used##*::} "* ]] || complain "$file:$line: $module may not use $used"
    done < <(grep -oE "($roots)[A-Za-z_{]*" <<<"$text")
  done < <(code "$file" | grep -E "$roots")
done < <(find . -name '*.rs' -not -path '*/tests/*' -not -name tests.rs -not -path '*/sim/*' -not -path '*/copies/*' \
  -not -path ./lib.rs -not -path ./main.rs -printf '%P\n')
exit $failed
