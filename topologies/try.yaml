# yaml-language-server: $schema=../docs/schemas/topology.json
#
# For trying things, and behind `tidemark demo`. Unsigned events are accepted, and its keys protect nothing:
# the seed of each is the SHA-256 of its name, as in `printf try-runner | sha256sum | cut -c1-64 > runner.key`.
application: try
partitions: 4
dead_letter: dead-letters
keys:
  file: try.keys.json
  roles:
    runner: [try-runner]
    bridge: [try-bridge]
    operator: [try-operator]
sources:
  responses: {topic: responses, trust: prefer}
  wakes: {topic: wakes, trust: none, types: [dev.tidemark.wake.v1]}
  acks: {topic: acks, trust: prefer}
processors:
  groups: {type: groups, inputs: [responses]}
  lanes:
    type: lanes
    inputs: [wakes, acks, groups.wakes]
    debounce: 250ms
    coalesce: true
    ahead: 10
    remind_after: 1h
sinks:
  ledger: {topic: ledger, inputs: [groups.ledger]}
  digests: {topic: digests, inputs: [lanes.digests]}
  watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
  alarms: {topic: alarms, inputs: [lanes.alarms]}
