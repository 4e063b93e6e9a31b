# Unit tests of the shipped alert rules, for `promtool test rules`. Each application has one thing wrong with it,
# but for `well`, which shows the ordinary ups and downs that must wake nobody.
rule_files: [../../../charts/tidemark/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'tidemark_build_info{application="well",instance="a"}', values: 1 1 stale}
      - {series: 'tidemark_build_info{application="well",instance="b"}', values: 1+0x40}
      - {series: 'tidemark_standing_by{application="well",instance="a"}', values: 1+0x40}
      - {series: 'tidemark_standing_by{application="well",instance="b"}', values: 1 0+0x40}
      - {series: 'tidemark_waiting{application="well",for="kafka"}', values: 1 0+0x40}
      - {series: 'tidemark_tasks{application="well",state="refused"}', values: 1 0+0x40}
      - {series: 'tidemark_lag_records{application="well",stage="s"}', values: 900000-20000x40}
      - {series: 'tidemark_events_total{application="well",stage="s"}', values: 0+30000x40}
      - {series: 'tidemark_lag_records{application="well",stage="idle"}', values: 0+0x40}
      - {series: 'tidemark_events_total{application="well",stage="idle"}', values: 5+0x40}
      - {series: 'tidemark_stalled_seconds{application="well",topic="t",partition="3"}', values: 30 90 stale}
      - {series: 'tidemark_transactions_total{application="well",outcome="aborted"}', values: 0 9+0x40}
      - {series: 'tidemark_pending_entries{application="well",stage="s"}', values: 90000-500x40}
      - {series: 'tidemark_pending_oldest_age_seconds{application="well"}', values: 0+60x40}
      - {series: 'tidemark_dead_letters_total{application="well",reason="held"}', values: 0+1x40}

      - {series: 'tidemark_build_info{application="gone"}', values: 1 1 stale}
      - {series: 'tidemark_waiting{application="away",for="redis"}', values: 1+0x40}
      - {series: 'tidemark_standing_by{application="replaced"}', values: 1+0x40}
      - {series: 'tidemark_tasks{application="full",state="refused"}', values: 2+0x40}
      - {series: 'tidemark_task_restarts_total{application="broken",cause="panic"}', values: 0+3x40}
      - {series: 'tidemark_lag_records{application="stalled",stage="s"}', values: 7+0x40}
      - {series: 'tidemark_events_total{application="stalled",stage="s"}', values: 5+0x40}
      - {series: 'tidemark_stalled_seconds{application="stuck",topic="t",partition="3"}', values: 30+60x40}
      - {series: 'tidemark_lag_records{application="slow",stage="s"}', values: 20000+500x40}
      - {series: 'tidemark_barrier_wait_seconds{application="late"}', values: 0+60x40}
      - {series: 'tidemark_held_oldest_age_seconds{application="holding"}', values: 0+60x40}
      - {series: 'tidemark_pending_oldest_age_seconds{application="unread"}', values: 86000+60x40}
      - {series: 'tidemark_pending_entries{application="swamped",stage="s"}', values: 20000+500x40}
      - {series: 'tidemark_notes_total{application="reminding",kind="overdue"}', values: 0+0x20 1+0x20}
      - {series: 'tidemark_notes_total{application="refusing",kind="refused"}', values: 0+0x20 1+0x20}
      - {series: 'tidemark_dead_letters_total{application="garbled",reason="malformed"}', values: 0+0x20 1+0x20}
      - {series: 'tidemark_key_file_bad{application="keyless"}', values: 1+0x40}
      - {series: 'tidemark_source_missing{application="sourceless"}', values: 1+0x40}
      - {series: 'tidemark_transactions_total{application="fenced",outcome="unknown"}', values: 0+2x40}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1m
        exp_samples: []
      - expr: max_over_time(ALERTS{alertstate="firing",application="well"}[30m])
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname, application) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TidemarkDown",application="gone"}', value: 1}
          - {labels: '{alertname="TidemarkServerAway",application="away"}', value: 1}
          - {labels: '{alertname="TidemarkStandingBy",application="replaced"}', value: 1}
          - {labels: '{alertname="TidemarkTaskRefused",application="full"}', value: 1}
          - {labels: '{alertname="TidemarkTaskFailed",application="broken"}', value: 1}
          - {labels: '{alertname="TidemarkStalled",application="stalled"}', value: 1}
          - {labels: '{alertname="TidemarkTaskStalled",application="stuck"}', value: 1}
          - {labels: '{alertname="TidemarkLagGrowing",application="slow"}', value: 1}
          - {labels: '{alertname="TidemarkTimersWaiting",application="late"}', value: 1}
          - {labels: '{alertname="TidemarkEntryHeld",application="holding"}', value: 1}
          - {labels: '{alertname="TidemarkEntryPending",application="unread"}', value: 1}
          - {labels: '{alertname="TidemarkPendingGrowing",application="swamped"}', value: 1}
          - {labels: '{alertname="TidemarkEntryOverdue",application="reminding"}', value: 1}
          - {labels: '{alertname="TidemarkCommandRefused",application="refusing"}', value: 1}
          - {labels: '{alertname="TidemarkDeadLetters",application="garbled"}', value: 1}
          - {labels: '{alertname="TidemarkKeyFileBad",application="keyless"}', value: 1}
          - {labels: '{alertname="TidemarkSourceMissing",application="sourceless"}', value: 1}
          - {labels: '{alertname="TidemarkTransactionsFailing",application="fenced"}', value: 1}
