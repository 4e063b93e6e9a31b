#!/usr/bin/env bash
# Installs what is missing of each PART: system packages through apt, the rest into a per-user cache.
# Usage: install.sh PART...     (the parts are the part_* functions below)
set -euo pipefail
# shellcheck source=tests/services/common.sh
source "$(dirname "$0")/common.sh"

rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$services/../../Cargo.toml")

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    die "this needs root, and there is no sudo. As root, run: $*"
  fi
}

prepare_apt() {
  have apt-get || die "there is no apt-get here. Install your system's packages for these, then try again: $*"
  say "Installing $*"
  if [ -z "${lists_are_fresh:-}" ]; then
    as_root apt-get -qq update || say "apt-get update failed; trying the package lists as they are"
    lists_are_fresh=1
  fi
}

debian() {
  prepare_apt "$@"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@" >/dev/null
}

# unpack PACKAGE: puts a package's programs into $tools/bin. Installing it would start a system service.
unpack() {
  prepare_apt "$1"
  rm -rf "${tools:?}/$1"
  mkdir -p "$tools/$1"
  (cd "$tools/$1" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb)
  ln -sf "$tools/$1"/usr/bin/* "$tools/bin/"
}

# conda NAME SPEC PROGRAM...: puts programs from conda-forge into $tools/bin.
conda() {
  local prefix=$tools/$1 spec=$2 client program
  shift 2
  client=$(command -v micromamba || command -v mamba || type -P conda) ||
    die "$* must be on PATH. Install that, or install micromamba and this script takes $spec from conda-forge."
  say "Installing $spec"
  rm -rf "$prefix"
  "$client" create -q -y -p "$prefix" --override-channels -c conda-forge "$spec" >/dev/null
  for program in "$@"; do ln -sf "$prefix/bin/$program" "$tools/bin/$program"; done
}

at_least() { [ "$(printf '%s\n' "$1" "$2" | sort -V | head -n 1)" = "$2" ]; }
has_header() { echo "#include <$1>" | cc -E - >/dev/null 2>&1; }
has_rust() { at_least "$(rustc --version 2>/dev/null | cut -d ' ' -f 2)" "$rust"; }

part_build() {
  { have cc && have c++ && have make; } || debian build-essential
  local missing=()
  have pkg-config || missing+=(pkg-config)
  has_header openssl/ssl.h || missing+=(libssl-dev)
  has_header curl/curl.h || missing+=(libcurl4-openssl-dev)
  has_header zlib.h || missing+=(zlib1g-dev)
  [ ${#missing[@]} = 0 ] || debian "${missing[@]}"

  # A toolchain of our own, so that the user's default one stays as it is.
  has_rust && return
  if have rustup && rustup toolchain install "$rust" --profile minimal -c rustfmt -c clippy --no-self-update; then
    ln -sf "$(dirname "$(rustup which --toolchain "$rust" rustc)")"/* "$tools/bin/"
  elif have micromamba || have mamba || have conda; then
    conda rust "rust=$rust" cargo rustc rustdoc rustfmt cargo-fmt cargo-clippy clippy-driver
  fi
  hash -r
  has_rust || die "tidemark needs Rust $rust or later. Install rustup or micromamba, and this script does the rest."
}

part_lint() {
  if ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
    have rustup || die "rustfmt and clippy are missing. Install them the way that Rust was installed."
    rustup component add rustfmt clippy
  fi
  have shellcheck || debian shellcheck
  have luacheck || debian lua-check
  have ruff || conda ruff ruff ruff
}

part_java() {
  at_least "$(javac -version 2>&1 | sed -n 's/^javac //p')" 17 || debian default-jdk-headless
  at_least "$(javac -version 2>&1 | sed -n 's/^javac //p')" 17 || die "Kafka needs a JDK of version 17 or later on PATH"
  have mvn || debian maven
}

part_kafka() {
  part_java
  cmp -s "$services/kafka/pom.xml" "$tools/kafka/pom.xml" && return
  say "Installing Apache Kafka"
  rm -rf "$tools/kafka"
  mvn -B -q -f "$services/kafka/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$tools/kafka/libs" >&2
  # Written last: it marks the install as whole.
  cp "$services/kafka/pom.xml" "$tools/kafka/pom.xml"
}

part_redis() {
  if ! have redis-server; then
    # The package redis-server adds only this link, and a system service that would take port 6379.
    debian redis-tools
    ln -sf /usr/bin/redis-check-rdb "$tools/bin/redis-server"
  fi
  at_least "$(redis-server --version | sed 's/.* v=\([^ ]*\).*/\1/')" 7 ||
    conda redis 'redis-server>=7' redis-server redis-cli
}

part_kcat() { have kcat || debian kcat; }
part_curl() { have curl || debian curl; }
part_openssl() { have openssl || debian openssl; }
part_valkey() { have valkey-server || conda valkey valkey-server valkey-server; }
part_helm() { have helm || conda helm kubernetes-helm helm; }
part_chromium() { { have chromium && have chromedriver; } || debian chromium chromium-driver; }
part_image() { { have buildah && have debootstrap; } || debian buildah debootstrap; }
part_python() { have python3 || debian python3; }

part_go() { at_least "$(go env GOVERSION 2>/dev/null | sed 's/^go//')" 1.26 || conda go 'go-nocgo>=1.26' go gofmt; }

part_registry() {
  part_go
  CGO_ENABLED=0 go -C "$services/registry" build -buildvcs=false -o "$tools/bin/schema-registry"
}

part_jaeger() {
  cmp -s "$services/jaeger/go.mod" "$tools/jaeger.mod" && return
  part_go
  say "Building Jaeger"
  # Without optimisation, which builds sooner.
  CGO_ENABLED=0 go -C "$services/jaeger" build -buildvcs=false -gcflags='all=-N -l' -o "$tools/bin/jaeger" \
    github.com/jaegertracing/jaeger/cmd/all-in-one
  cp "$services/jaeger/go.mod" "$tools/jaeger.mod"
}

part_confluent() {
  cmp -s "$services/confluent.txt" "$tools/confluent/confluent.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || debian python3-venv
  say "Installing Confluent's Python client"
  python3 -m venv --clear "$tools/confluent"
  "$tools/confluent/bin/pip" -q --disable-pip-version-check install -r "$services/confluent.txt"
  # Written last: it marks the install as whole.
  cp "$services/confluent.txt" "$tools/confluent/"
}

part_node() {
  have npm && at_least "$(node --version | tr -d v)" 20.19 && return
  conda node 'nodejs>=20.19' node npm
}

part_prometheus() {
  have prometheus || unpack prometheus
  # Newer releases of Debian pack it apart.
  have promtool || unpack promtool
}

part_kubernetes() {
  have etcd || conda etcd etcd etcd
  have kube-apiserver || conda kube-apiserver kubernetes-server kube-apiserver
  part_curl
}

[ $# -gt 0 ] || die "usage: install.sh PART..., of: $(compgen -A function part_ | sed 's/^part_//' | xargs)"
mkdir -p "$tools/bin"
if have flock; then
  exec 9>"$tools/install.lock"
  flock 9
fi
for part in "$@"; do
  declare -F "part_$part" >/dev/null || die "there is no part named $part"
  "part_$part"
done
