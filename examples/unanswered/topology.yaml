# Wakes a lane for each request that has had no answer in ten minutes. An answer has its request's key.
application: unanswered
dead_letter: dead-letters
sources:
  requests: {topic: requests, format: json, time: value.at}
  answers: {topic: answers, format: json, time: value.at}
processors:
  paired:
    type: join
    inputs: [requests, answers]
    how: left
    within: {before: 0s, after: 10m}
    grace: 30s
    value: {lane: left.lane, is_answered: right != null}
  missed: {type: filter, inputs: [paired], where: "!value.is_answered"}
  wakes:
    type: map
    inputs: [missed]
    event_type: dev.tidemark.wake.v1
    value:
      lane: value.lane
      kind: "'unanswered'"
      id: key
      summary: "'request ' + key + ' has had no answer in ten minutes'"
      locator: {path: "'runbooks/unanswered.md'"}
  lanes: {type: lanes, inputs: [wakes]}
sinks:
  digests: {topic: digests, inputs: [lanes.digests]}
