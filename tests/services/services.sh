#!/usr/bin/env bash
# Starts or stops a Kafka and a Redis on loopback, at their usual ports. Stopping deletes their data.
# Usage: services.sh up|down
set -euo pipefail
# shellcheck source=tests/services/common.sh
source "$(dirname "$0")/common.sh"

run=$tools/run

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
started_at() { ps -o stat=,lstart= -p "$1" | sed -n 's/^ *[^Z ][^ ]* *//p'; }

# Prints the pid of a server that this script started. The start time tells it from a later process with that pid.
pid_of() {
  local pid since
  [ -f "$run/$1.pid" ] && read -r pid since <"$run/$1.pid" || return 1
  [ -n "$since" ] && [ "$(started_at "$pid")" = "$since" ] && echo "$pid"
}

# start NAME PORT COMMAND...
start() {
  local name=$1 port=$2
  shift 2
  pid_of "$name" >/dev/null && return
  listening "$port" && die "port $port is taken, so $name cannot start. Stop what listens there, or use it as it is."
  mkdir -p "$run/$name"
  # Job control gives the server a process group of its own, out of reach of the terminal's Ctrl-C.
  set -m
  nohup "$@" </dev/null >"$run/$name.log" 2>&1 &
  set +m
  echo "$! $(started_at $!)" >"$run/$name.pid"
}

# await NAME PORT COMMAND...: waits until the command succeeds.
await() {
  local name=$1 port=$2 deadline=$((SECONDS + 120))
  shift 2
  until listening "$port" && "$@" >/dev/null 2>&1; do
    if ! pid_of "$name" >/dev/null || [ $SECONDS -gt $deadline ]; then
      tail -n 20 "$run/$name.log" >&2
      die "$name did not start; its log is $run/$name.log"
    fi
    sleep 0.3
  done
  say "$name is on 127.0.0.1:$port"
}

stop() {
  local pid
  if pid=$(pid_of "$1"); then
    # Its data is about to go, so there is nothing to shut down cleanly.
    kill -KILL "$pid"
    while pid_of "$1" >/dev/null; do sleep 0.1; done
    say "$1 stopped"
  fi
  rm -rf "${run:?}/$1" "$run/$1.pid"
}

have ps || die "this needs ps (Debian's procps)"
case ${1:-} in
up)
  start redis 6379 redis-server --bind 127.0.0.1 --port 6379 --dir "$run/redis" --save ''
  # Topics appear on first use here, so that trying things takes no admin client.
  start kafka 9092 "$services/kafka.sh" "$run/kafka" 9092 9094 9093 auto.create.topics.enable=true num.partitions=4
  await redis 6379 redis-cli -p 6379 ping
  await kafka 9092 kcat -b 127.0.0.1:9092 -L
  ;;
down)
  stop kafka
  stop redis
  ;;
*) die "usage: services.sh up|down" ;;
esac
