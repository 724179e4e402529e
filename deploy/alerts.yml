# Example rules for Prometheus, for a scrape job named terrace. docs/monitoring.md describes the metrics.
groups:
  - name: terrace
    rules:
      - alert: TerraceDown
        expr: absent(up{job="terrace"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No Terrace process answers. Missed webhooks can be recovered for three days.

      - alert: TerraceDatabaseDown
        expr: terrace_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database."

      - alert: TerraceConfigDiffers
        expr: terrace_out_of_step == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes no work, because its TERRACE_CONFIG differs. Run terrace doctor."

      - alert: TerraceHasNoWorker
        expr: max(terrace_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker is alive, so nothing is planned, applied or reported.

      - alert: TerraceApplyInterrupted
        expr: max(increase(terrace_runs_total{kind="apply", result="interrupted"}[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: A worker died during an apply. The state may be locked; the change's comment says what to check.

      - alert: TerraceApplyFailed
        expr: max(increase(terrace_runs_total{kind="apply", result="failed"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: An apply failed, and its layer may be partly changed.

      - alert: TerraceQueueSlow
        expr: max(terrace_queue_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A run has waited for 15 minutes. Add workers, or raise TERRACE_CONCURRENCY.

      - alert: TerracePoolQueueSlow
        expr: max by (pool) (terrace_pool_queue_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A run has waited for 15 minutes for the pool {{ $labels.pool }}. Start its runners, or add some.

      - alert: TerraceWorkStuck
        expr: max(terrace_deliveries_age_seconds) > 300 or max(terrace_tasks_failing) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Webhooks or tasks are not getting done. The workers' logs say why.

      - alert: TerraceMissesWebhooks
        expr: max(increase(terrace_deliveries_recovered_total[1h])) > 10
        labels: { severity: warning }
        annotations:
          summary: Webhooks arrive only by way of GitHub's delivery log. Run terrace doctor.

      - alert: TerraceRateLimitLow
        expr: max by (installation) (terrace_github_rate_limit_remaining) < 500
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Installation {{ $labels.installation }} has few calls to GitHub left in this hour.
