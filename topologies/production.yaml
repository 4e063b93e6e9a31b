# yaml-language-server: $schema=../docs/schemas/topology.json
#
# For production: every result, wake and ack must be signed, and every ack must cite the digest that it saw.
# It comes with no keys. Make them with `tidemark keygen`, list their ids under roles, and set
# PUBLIC_KEYS to the file of their public halves. `run` signs with the processor's: give it --key and --kid.
application: ${APPLICATION:-agents}
partitions: ${PARTITIONS:-12}
dead_letter: dead-letters
keys:
  file: ${PUBLIC_KEYS}
  roles:
    runner: [runner-1]
    bridge: [bridge-1]
    operator: [operator-1]
    processor: [processor-1]
sources:
  responses: {topic: responses, trust: require}
  # To see who has not answered, read the platform's requests too, and list them among the inputs of groups:
  # requests: {topic: requests, trust: require}
  wakes: {topic: wakes, trust: require, types: [dev.tidemark.wake.v1]}
  acks: {topic: acks, trust: require}
processors:
  groups: {type: groups, inputs: [responses]}
  lanes:
    type: lanes
    inputs: [wakes, acks, groups.wakes]
    require_citation: true
    debounce: 250ms
    coalesce: true
    ahead: 10
    remind_after: 1h
    # Any key in the key file may ack a lane that has no owners, and wake one that has no writers:
    # owners: {ops: [ops-consumer-1], "team-a/*": [team-a-1]}
    # writers: {"*": [bridge-1]}
sinks:
  ledger: {topic: ledger, inputs: [groups.ledger], sign: true}
  digests: {topic: digests, inputs: [lanes.digests], sign: true}
  watermarks: {topic: watermarks, inputs: [lanes.watermarks], sign: true}
  alarms: {topic: alarms, inputs: [lanes.alarms], sign: true}
topics:
  replication: ${REPLICATION:-3}
  config:
    min.insync.replicas: ${MIN_INSYNC_REPLICAS:-2}
  overrides:
    dead-letters:
      config: {retention.ms: 2592000000} # 30 days in which to redrive
