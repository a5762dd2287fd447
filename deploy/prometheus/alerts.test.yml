# For `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - name: a short repair raises no alert, and a long one or a loss does
    interval: 1m
    input_series:
      - series: covey_partitions_under_copied{job="covey", instance="a"}
        values: 0 9 9 0 7x10
      - series: covey_partitions_lost_total{job="covey", instance="a"}
        values: 0x9 3x4
    alert_rule_test:
      - { eval_time: 3m, alertname: CoveyPartitionsUnderCopied, exp_alerts: [] }
      - { eval_time: 3m, alertname: CoveyPartitionsLost, exp_alerts: [] }
      - eval_time: 12m
        alertname: CoveyPartitionsUnderCopied
        exp_alerts:
          - exp_labels: { job: covey, severity: warning }
            exp_annotations:
              summary: 7 partitions are short of a copy, so one more failure can lose them.
      - eval_time: 12m
        alertname: CoveyPartitionsLost
        exp_alerts:
          - exp_labels: { job: covey, severity: critical }
            exp_annotations:
              summary: Partitions lost their last copy and started empty.
