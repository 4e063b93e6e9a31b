topology: topology.yaml
tests:
  - name: each page is counted in each window that has ended
    input:
      - &view {topic: views, type: com.example.view.v1, attributes: {subject: /home}, time: 2026-12-01T09:00:05Z}
      - {<<: *view, time: 2026-12-01T09:00:59Z}
      - {<<: *view, attributes: {subject: /pricing}}
      - {<<: *view, time: 2026-12-01T09:01:00Z}
    now: 2026-12-01T09:01:30Z
    expect:
      view-counts:
        - data: {key: /home, start: 2026-12-01T09:00:00.000Z, count: 2}
        - data: {key: /pricing, count: 1}

  - name: a view of no page is a dead letter
    input:
      - {topic: views, type: com.example.view.v1}
    expect:
      view-counts: []
      views-dead-letters:
        - reason: malformed
