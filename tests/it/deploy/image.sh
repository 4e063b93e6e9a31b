#!/usr/bin/env bash
# Builds the Dockerfile with buildah and runs the demo in the result, with no registry and no container engine.
# The two base images are made of Debian's packages and the local Rust, and commands run in a chroot.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../../.." && pwd)
[ "$(id -u)" = 0 ] || { echo "error: debootstrap and buildah need root" >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
export BUILDAH_ISOLATION=chroot TMPDIR=$work
buildah() { command buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs "$@"; }

debootstrap --variant=minbase bookworm "$work/debian" >"$work/debootstrap.log" || { tail "$work/debootstrap.log" >&2; exit 1; }
rm -f "$work"/debian/var/cache/apt/archives/*.deb
find "$work/debian/dev" -mindepth 1 -delete
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/debian" / >/dev/null
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet "$base" localhost/base >/dev/null

# What Rust's own image adds: the toolchain, a C compiler, and authorities to trust.
sysroot=$(rustc --print sysroot)
for part in bin lib; do buildah add --quiet "$base" "$sysroot/$part" "/usr/local/$part" >/dev/null; done
buildah run "$base" -- sh -c 'apt-get -qq update && apt-get -qq install -y --no-install-recommends gcc libc6-dev >/dev/null'
buildah add --quiet "$base" /etc/ssl/certs/ca-certificates.crt /usr/local/share/authorities.crt >/dev/null
buildah config --env CARGO_HOME=/usr/local/cargo --env CARGO_HTTP_CAINFO=/usr/local/share/authorities.crt "$base"
buildah commit --quiet --rm "$base" localhost/builder >/dev/null

buildah build --pull-never --build-arg BUILDER=localhost/builder --build-arg BASE=localhost/base --tag localhost/tidemark "$repository"

container=$(buildah from --pull-never localhost/tidemark)
user=$(buildah run "$container" -- id -u)
[ "$user" = 65532 ] || { echo "error: the image's user is $user" >&2; exit 1; }
# The second is one that OpenShift might give.
for user in 65532:65532 1000650000:0; do
  buildah run --user "$user" "$container" -- tidemark demo >"$work/demo.txt"
  for word in unsigned held; do
    grep -q "$word" "$work/demo.txt" || { echo "error: as $user, the demo never says '$word'" >&2; exit 1; }
  done
  echo "the demo ran in the image as $user"
done
