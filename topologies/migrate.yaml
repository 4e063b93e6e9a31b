# yaml-language-server: $schema=../docs/schemas/topology.json
#
# For moving from unsigned to signed results.
#   1. Make keys with `tidemark keygen`, and set PUBLIC_KEYS to the file of their public halves.
#   2. Run this as it is while signing is rolled out. A verified result replaces an unsigned one.
#   3. When every producer signs, put each partition's end offset under unsigned_before, and set
#      RESPONSES_TRUST=require. History still counts; anything unsigned after it is rejected.
application: ${APPLICATION:-agents}
dead_letter: dead-letters
keys:
  file: ${PUBLIC_KEYS}
  roles:
    runner: [runner-1]
    bridge: [bridge-1]
    operator: [operator-1]
sources:
  responses:
    topic: responses
    trust: ${RESPONSES_TRUST:-prefer}
    unsigned_before:
      0: ${SIGNED_FROM_0:-0} # add a line for each partition
  wakes: {topic: wakes, trust: none, types: [dev.tidemark.wake.v1]}
  acks: {topic: acks, trust: prefer}
processors:
  groups: {type: groups, inputs: [responses]}
  lanes: {type: lanes, inputs: [wakes, acks, groups.wakes]}
sinks:
  ledger: {topic: ledger, inputs: [groups.ledger]}
  digests: {topic: digests, inputs: [lanes.digests]}
  watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
  alarms: {topic: alarms, inputs: [lanes.alarms]}
