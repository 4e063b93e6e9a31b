topology: topology.yaml
tests:
  - name: only the team whose runs fail is woken
    input:
      - file: runs.jsonl
    expect:
      digests:
        - key: search-oncall
          data: {entries: [{kind: failure-rate, summary: 2 of 3 runs failed}]}

  - name: nobody is woken while a run may still come
    input:
      - file: runs.jsonl
    now: 2026-12-01T09:05:29Z
    expect:
      rates: []
      digests: []

  - name: a run for a window that has closed is a dead letter
    input:
      - file: runs.jsonl
      - advance: 2026-12-01T09:05:30Z
      - {topic: runs, payload: {team: billing, status: error, finished_at: "2026-12-01T09:04:00Z"}}
    expect:
      digests:
        - key: search-oncall
      dead-letters:
        - headers: {tidemark.reason: late}
