# Prometheus alert rules for every tidemark application that a Prometheus scrapes.
# docs/observability.md says what to do about each.
groups:
  - name: tidemark
    rules:
      - alert: TidemarkDown
        expr: |
          max by (namespace, application) (max_over_time(tidemark_build_info[6h]))
            unless on (namespace, application) tidemark_build_info
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No instance of {{ $labels.application }} answers scrapes"
          description: Nothing is processed. After a deliberate removal this ends by itself in six hours.

      - alert: TidemarkServerAway
        expr: tidemark_waiting == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An instance of {{ $labels.application }} waits for {{ $labels.for }}"
          description: It keeps trying, and loses nothing. Its log and its status page give the cause. For redis_memory, raise maxmemory.

      - alert: TidemarkStandingBy
        expr: min by (namespace, application) (tidemark_standing_by) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Every instance of {{ $labels.application }} stands by"
          description: Their topology was replaced, and none has the current one. Nothing is processed until `tidemark plan --apply`.

      - alert: TidemarkTaskRefused
        expr: sum by (namespace, application) (tidemark_tasks{state="refused"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Admission refuses {{ $value }} tasks of {{ $labels.application }}"
          description: >-
            Their partitions are paused, and deadlines wait for them. /v1/instances names the violated rules.
            For capacity, add an instance or raise --max-tasks.

      - alert: TidemarkTaskFailed
        # A failed task is tried again, so at any one scrape it may be in another state.
        expr: |
          sum by (namespace, application) (tidemark_tasks{state="failed"}) > 0
            or sum by (namespace, application) (increase(tidemark_task_restarts_total{cause=~"failed|panic"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A task of {{ $labels.application }} keeps failing"
          description: Its partition has stopped, with nothing lost. The status page gives the cause.

      - alert: TidemarkTaskStalled
        expr: max by (namespace, application, topic, partition) (tidemark_stalled_seconds) > 120
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.topic }}/{{ $labels.partition }} of {{ $labels.application }} has input and commits none"
          description: Deadlines wait for it. Its detail in /v1/tasks, the status page and the log say what it waits for.

      - alert: TidemarkStalled
        expr: |
          sum by (namespace, application, stage) (tidemark_lag_records) > 0
            and sum by (namespace, application, stage) (increase(tidemark_events_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.application }} has input and commits none"
          description: Look for tasks that are not running, and for another producer's open transaction.

      - alert: TidemarkLagGrowing
        expr: |
          sum by (namespace, application, stage) (tidemark_lag_records) > 10000
            and sum by (namespace, application, stage) (tidemark_lag_records)
              > sum by (namespace, application, stage) (tidemark_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.application }} is {{ $value | humanize }} behind, and losing"
          description: Add instances or threads. If one partition has all the lag, one key has most of the events.

      - alert: TidemarkTimersWaiting
        expr: max by (namespace, application, stage) (tidemark_barrier_wait_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "Deadlines of {{ $labels.application }} are {{ $value | humanizeDuration }} late"
          description: A timer fires only once all earlier input is processed. Find the task that lags or is not running.

      - alert: TidemarkEntryHeld
        expr: max by (namespace, application, stage) (tidemark_held_oldest_age_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "A lane of {{ $labels.application }} has held an entry for {{ $value | humanizeDuration }}"
          description: No ordinary ack passes it. /v1/held names the lane; docs/runbook-held-entry.md says what to do.

      - alert: TidemarkEntryPending
        expr: max by (namespace, application, stage) (tidemark_pending_oldest_age_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: "A lane of {{ $labels.application }} has not acked an entry for {{ $value | humanizeDuration }}"
          description: Its consumer may be gone. `tidemark lanes --pending` lists the lanes, and `tidemark forget` removes one.

      - alert: TidemarkPendingGrowing
        expr: |
          sum by (namespace, application, stage) (tidemark_pending_entries) > 10000
            and sum by (namespace, application, stage) (tidemark_pending_entries)
              > sum by (namespace, application, stage) (tidemark_pending_entries offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The lanes of {{ $labels.application }} have {{ $value | humanize }} entries pending, and more each minute"
          description: Wakes come faster than they are acked. Past max_pending, a lane's wakes are dead letters.

      - alert: TidemarkEntryOverdue
        expr: sum by (namespace, application, stage) (increase(tidemark_notes_total{kind="overdue"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An actionable or held entry of {{ $labels.application }} has waited past remind_after"
          description: The overdue alarm names the lane and the seqs.

      - alert: TidemarkAckForced
        expr: sum by (namespace, application, stage) (increase(tidemark_notes_total{kind="forced"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An ack in {{ $labels.application }} was forced past held entries"
          description: They were skipped and never delivered. The forced alarm names them, the reason and the key.

      - alert: TidemarkCommandRefused
        expr: sum by (namespace, application, stage) (increase(tidemark_notes_total{kind="refused"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A lane of {{ $labels.application }} refused an ack, a release, an import or a forget"
          description: The refused alarm says which, and why.

      - alert: TidemarkEventsRejected
        expr: |
          sum by (namespace, application, stage, reason) (
            increase(tidemark_dead_letters_total{reason=~"unsigned|bad_signature|unknown_key|wrong_role"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.stage }} of {{ $labels.application }} rejects events: {{ $labels.reason }}"
          description: Either they are forged, or a key was rolled out late. For a late key, add it and run redrive.

      - alert: TidemarkDeadLetters
        expr: |
          sum by (namespace, application, stage, reason) (
            increase(tidemark_dead_letters_total{
              reason=~"malformed|too_large|unexpected_type|limit|panic|unwritable|expression"
            }[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Stage {{ $labels.stage }} of {{ $labels.application }} writes dead letters: {{ $labels.reason }}"
          description: The header tidemark.detail of each says what is wrong with it.

      - alert: TidemarkKeyFileBad
        expr: tidemark_key_file_bad == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The key file of {{ $labels.application }} is unusable"
          description: The keys read earlier still stand, revoked ones too, and an instance that restarts will not start.

      - alert: TidemarkSourceMissing
        expr: max by (namespace, application, topic) (tidemark_source_missing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Source topic {{ $labels.topic }} of {{ $labels.application }} does not exist"
          description: tidemark creates no source topic. Create it, or correct the topology.

      - alert: TidemarkTransactionsFailing
        expr: sum by (namespace, application) (increase(tidemark_transactions_total{outcome!="committed"}[5m])) > 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Transactions of {{ $labels.application }} keep failing"
          description: A few come with a rebalance. For more, look for two processes with one --instance, or a slow broker.
