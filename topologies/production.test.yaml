topology: production.yaml
env: {PUBLIC_KEYS: keys.json}
keys: [ops-consumer-1, watcher-1]
tests:
  - name: only a runner's signature makes a result count
    input:
      - &failure
        topic: responses
        type: dev.rossoctl.agent.response.v1
        attributes: {groupid: g, correlationid: m-1, final: true, phase: error}
      - {<<: *failure, signed_by: bridge-1}
      - <<: *failure
        attributes: {groupid: g, correlationid: m-1, final: true, phase: result}
        signed_by: runner-1
    expect:
      dead-letters:
        - reason: unsigned
        - reason: wrong_role
    expect_last:
      ledger: {data: {succeeded: 1, failed: 0, verified: 1, rejected: 2}}

  - name: an ack must be signed and cite its digest
    input:
      - &wake
        topic: wakes
        type: dev.tidemark.wake.v1
        data: {lane: ops, kind: board, id: live, summary: Board changed, class: digest}
        signed_by: watcher-1
      - &ack {topic: acks, type: dev.tidemark.ack.v1, data: {lane: ops, upto: 1, digest: 1}}
      - {<<: *ack, data: {lane: ops, upto: 1}, signed_by: ops-consumer-1}
      - {<<: *ack, signed_by: ops-consumer-1}
    expect:
      dead-letters:
        - reason: unsigned
      watermarks:
        - data: {consumed_seq: 0, blocked_by: {seq: 1, reason: undisclosed}}
        - data: {consumed_seq: 1, clamped: false}

  - name: only an operator forces past a held entry
    input:
      - {<<: *wake, data: {lane: ops, kind: claim, id: disk, summary: Disk is nearly full}}
      - &force
        <<: *ack
        data: {lane: ops, upto: 1, digest: 1, force: {reason: The disk was replaced}}
        signed_by: ops-consumer-1
      - {<<: *force, signed_by: operator-1}
    expect:
      dead-letters:
        - reason: held
      alarms:
        - data: {kind: held}
        - data: {kind: refused}
        - data: {kind: forced, seqs: [1]}
      watermarks:
        - data: {consumed_seq: 0}
        - data: {consumed_seq: 1, consumed: []}
