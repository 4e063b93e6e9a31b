topology: topology.yaml
tests:
  - name: a word counts in any letter case
    input:
      - {topic: lines, payload: Tea  tea}
    expect:
      counts:
        - {key: tea, value: {count: 1}}
        - {key: tea, value: {count: 2}}
