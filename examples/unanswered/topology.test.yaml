topology: topology.yaml
tests:
  - name: only the request with no answer wakes its lane
    input:
      - file: requests.jsonl
    expect:
      digests:
        - key: ops
          data: {entries: [{id: r-2, summary: request r-2 has had no answer in ten minutes}]}

  - name: an answer in time counts though it comes within the grace
    input:
      - file: requests.jsonl
      - advance: 2026-12-01T09:11:30Z
      - {topic: answers, key: r-2, payload: {at: "2026-12-01T09:11:00Z"}}
    expect:
      digests: []

  - name: an answer after ten minutes is none
    input:
      - file: requests.jsonl
      - {topic: answers, key: r-2, payload: {at: "2026-12-01T09:11:01Z"}}
    expect:
      digests:
        - data: {entries: [{id: r-2}]}
