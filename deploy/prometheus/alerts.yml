# Each runbook entry is in docs/monitoring.md. An alert with no `cell` label is about the home cell.
groups:
  - name: evenhand
    rules:
      # Attempts count, and not jobs, so it fires before retries have been used up. The least count is for rare tasks.
      - alert: EvenhandTaskFailing
        expr: |
          sum by (cell, pool, task) (max by (cell, pool, task, outcome) (increase(evenhand_task_attempts_total{outcome!="succeeded"}[5m]))) > 10
          and
          sum by (cell, pool, task) (max by (cell, pool, task, outcome) (increase(evenhand_task_attempts_total{outcome!="succeeded"}[5m])))
          > 0.1 * sum by (cell, pool, task) (max by (cell, pool, task, outcome) (increase(evenhand_task_attempts_total[5m])))
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the attempts at task {{ $labels.task }} in pool {{ $labels.pool }} fail.
          runbook: docs/monitoring.md#task-failing

      - alert: EvenhandNewError
        expr: max by (cell, pool, task, version, failure) (evenhand_new_error) == 1
        labels: { severity: warning }
        annotations:
          summary: Version {{ $labels.version }} has given task {{ $labels.task }} a new kind of error, {{ $labels.failure }}.
          runbook: docs/monitoring.md#new-error

      - alert: EvenhandStarvation
        expr: max by (cell, pool) (evenhand_starvation_seconds) > 300
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A tenant of pool {{ $labels.pool }} has had no slot for over five minutes.
          runbook: docs/monitoring.md#starvation

      # With fewer than two slots a tenant, shares cannot be even at any one moment.
      - alert: EvenhandUnfairness
        expr: |
          max by (cell, pool) (avg_over_time(evenhand_fairness_index[5m])) < 0.7
          and max by (cell, pool) (evenhand_slots) >= 2 * max by (cell, pool) (evenhand_contending_tenants)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The waiting tenants of pool {{ $labels.pool }} hold very uneven shares.
          runbook: docs/monitoring.md#unfairness

      - alert: EvenhandSaturation
        expr: |
          max by (cell, pool) (evenhand_demand_slots) > 2 * max by (cell, pool) (evenhand_slots > 0)
          and max by (cell, pool) (evenhand_utilization_ratio) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} has had more than twice the work that it has slots for.
          runbook: docs/monitoring.md#saturation

      - alert: EvenhandStuckJobs
        expr: |
          max by (cell, pool) (evenhand_stuck_jobs + evenhand_unserved_jobs * (evenhand_workers > bool 0)) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} has jobs that get nowhere, or that no worker offers to run.
          runbook: docs/monitoring.md#stuck-jobs

      - alert: EvenhandNoWorkers
        expr: max by (cell, pool) (evenhand_demand_slots) > 0 and max by (cell, pool) (evenhand_slots) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Pool {{ $labels.pool }} has work and no worker to run it.
          runbook: docs/monitoring.md#no-workers

      - alert: EvenhandRedisMemory
        expr: max by (cell) (evenhand_redis_memory_used_bytes / (evenhand_redis_memory_max_bytes > 0)) > 0.6
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Redis uses over 60% of maxmemory, and admission stops at 80%.
          runbook: docs/monitoring.md#redis-memory

      - alert: EvenhandRepeatedHandBacks
        expr: max by (cell, pool) (increase(evenhand_repeated_hand_backs_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A job in pool {{ $labels.pool }} has been handed back three times or more.
          runbook: docs/monitoring.md#repeated-hand-backs

      - alert: EvenhandScalingFails
        expr: max by (cell, pool) (evenhand_scaling_fails) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The command that scales pool {{ $labels.pool }} keeps failing.
          runbook: docs/monitoring.md#scaling-fails

      - alert: EvenhandScheduleMissed
        expr: max by (cell, tenant, schedule) (evenhand_schedule_misses) >= 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Schedule {{ $labels.schedule }} of tenant {{ $labels.tenant }} keeps being refused or skipped.
          runbook: docs/monitoring.md#schedule-missed

      - alert: EvenhandDamagedRecord
        expr: max by (cell, record) (evenhand_damaged_record) == 1
        labels: { severity: warning }
        annotations:
          summary: The record {{ $labels.record }} was damaged, and has been set aside.
          runbook: docs/monitoring.md#damaged-record

      - alert: EvenhandCellDown
        expr: max by (cell) (evenhand_cell_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No scheduler can reach this cell, so its tenants get no service.
          runbook: docs/monitoring.md#cell-down

      - alert: EvenhandDown
        expr: absent(up{job="evenhand"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No scheduler gives metrics, so they or Redis are down.
          runbook: docs/monitoring.md#down
