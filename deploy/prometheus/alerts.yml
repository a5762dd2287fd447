# Prometheus rules for nodes that are scraped by a job called "covey".
groups:
  - name: covey
    rules:
      - alert: CoveyNodeDown
        expr: up{job="covey"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: CoveyCannotServe
        expr: covey_ready == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses calls. `covey status` says why."

      - alert: CoveyPartitionsLost
        expr: max by (job) (increase(covey_partitions_lost_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Partitions lost their last copy and started empty.

      - alert: CoveyPartitionsUnderCopied
        expr: max by (job) (covey_partitions_under_copied) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions are short of a copy, so one more failure can lose them."

      - alert: CoveyPartitionsStuck
        expr: max by (job) (covey_partitions_moving) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Partitions have been moving for 15 minutes. Check the members' memory and links.

      - alert: CoveyCallsSlow
        expr: histogram_quantile(0.99, rate(covey_call_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the remote calls of {{ $labels.instance }} take more than 100 ms."

      - alert: CoveyCacheTooSmall
        expr: rate(covey_cache_evictions_total[10m]) > 0.5 * rate(covey_cache_writes_total[10m])
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Cache '{{ $labels.cache }}' evicts most of what is written. Raise `max_size` or `memory`."

      - alert: CoveyStateEvicted
        expr: increase(covey_class_evictions_total{class="state"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} evicts locks or counters. Shorten their lives, or raise `memory`."

      - alert: CoveyWritesRefused
        expr: increase(covey_cache_refused_writes_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Cache '{{ $labels.cache }}' has writes refused for lack of room. Raise `max_size` or `memory`."
