topology: try.yaml
tests:
  - name: a verified result replaces an unsigned one that came first
    input:
      - topic: responses
        type: dev.rossoctl.agent.group.started.v1
        attributes: {groupid: g}
        data: {expected: 2}
        signed_by: try-bridge
      - &result
        topic: responses
        type: dev.rossoctl.agent.response.v1
        attributes: {groupid: g, correlationid: m-1, final: true, phase: error}
      - <<: *result
        attributes: {groupid: g, correlationid: m-1, final: true, phase: result}
        signed_by: try-runner
      - <<: *result
        attributes: {groupid: g, correlationid: m-2, final: true, phase: result}
        signed_by: try-runner
    expect_last:
      ledger:
        type: dev.tidemark.group.completed.v1
        data: {reason: all, succeeded: 2, failed: 0, verified: 2, conflicts: 1}
      digests:
        key: default
        data:
          entries: [{kind: group, id: g, class: digest, trust: verified}]

  - name: an ack stops before a held entry
    input:
      - &wake
        topic: wakes
        type: dev.tidemark.wake.v1
        data: {lane: ops, kind: pr, id: "12", summary: Review it, locator: {url: "https://example.com/pr/12"}}
      - <<: *wake
        data: {lane: ops, kind: claim, id: disk, summary: Disk is nearly full}
      - <<: *wake
        data: {lane: ops, kind: board, id: live, summary: Board changed, class: digest}
      - {topic: acks, type: dev.tidemark.ack.v1, data: {lane: ops, upto: 3}}
    expect:
      watermarks:
        - data: {consumed_seq: 1, clamped: true, blocked_by: {seq: 2, reason: held}}
      alarms:
        - data: {kind: held, seqs: [2]}
      dead-letters:
        - reason: held

  - name: a group that misses its deadline wakes someone
    input:
      - topic: responses
        type: dev.rossoctl.agent.group.started.v1
        attributes: {groupid: g}
        time: 2026-12-01T09:00:00Z
        data: {expected: 2, deadline_utc: 2026-12-01T10:00:00Z}
    now: 2026-12-01T10:00:01Z
    expect_last:
      ledger: {data: {status: completed, reason: deadline}}
      digests: {data: {entries: [{id: g, class: actionable}]}}
