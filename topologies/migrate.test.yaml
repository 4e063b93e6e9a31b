topology: migrate.yaml
env: {PUBLIC_KEYS: keys.json}
tests:
  - name: while signing is rolled out, an unsigned result counts as unverified
    input:
      - &result
        topic: responses
        type: dev.rossoctl.agent.response.v1
        attributes: {groupid: g, correlationid: m-1, final: true, phase: result}
    expect_last:
      ledger: {data: {succeeded: 1, verified: 0, rejected: 0}}

  - name: a key that was never rolled out is rejected even then
    input:
      - {<<: *result, signed_by: stranger}
    expect:
      dead-letters:
        - reason: unknown_key

  - name: after the cut-over, history counts and new unsigned results do not
    env: {RESPONSES_TRUST: require, SIGNED_FROM_0: 1200}
    input:
      - {<<: *result, offset: 1199}
      - <<: *result
        attributes: {groupid: g, correlationid: m-2, final: true, phase: error}
    expect:
      dead-letters:
        - {reason: unsigned, headers: {tidemark.offset: 1200}}
    expect_last:
      ledger: {data: {succeeded: 1, failed: 0, rejected: 1}}
