# Wakes a team's lane when over a fifth of its runs in five minutes have failed.
application: alerts
dead_letter: dead-letters
sources:
  runs: {topic: runs, format: json, time: value.finished_at}
  teams: {topic: teams, format: json, table: true}
processors:
  owned:
    type: join
    inputs: [runs, teams]
    via: left.team
    as_of: latest
    value: {lane: right.lane, failed: "left.status != 'ok'"}
  rates:
    type: aggregate
    inputs: [owned]
    by: value.lane
    window: {tumbling: 5m}
    grace: 30s
    emit: final
    fields: {runs: count, failures: {count: value.failed}}
  bad: {type: filter, inputs: [rates], where: value.failures * 5 > value.runs}
  wakes:
    type: map
    inputs: [bad]
    event_type: dev.tidemark.wake.v1
    value:
      lane: key
      kind: "'failure-rate'"
      id: string(value.window_start)
      summary: string(value.failures) + ' of ' + string(value.runs) + ' runs failed'
      locator: {path: "'runbooks/failures.md'"}
  lanes: {type: lanes, inputs: [wakes]}
sinks:
  rates: {topic: rates, inputs: [rates], format: json}
  digests: {topic: digests, inputs: [lanes.digests]}
