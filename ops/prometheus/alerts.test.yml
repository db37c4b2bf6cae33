# promtool test rules ops/prometheus/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: one supervisor of two that is down, and a short pause, are no alert
    interval: 1m
    input_series:
      - {series: 'up{job="roundsman", instance="a"}', values: 1+0x20}
      - {series: 'up{job="roundsman", instance="b"}', values: 0+0x20}
      - {series: 'roundsman_listening{job="roundsman", instance="a"}', values: 0+0x20}
      - {series: 'roundsman_paused{job="roundsman", instance="a"}', values: 1+0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 15m, exp_samples: []}

  - name: what two supervisors both report is one alert
    interval: 1m
    input_series:
      - {series: 'up{job="roundsman", instance="a"}', values: 1+0x20}
      - {series: 'roundsman_part_up{job="roundsman", instance="a", part="beat"}', values: 1 0+0x19}
      - {series: 'roundsman_part_up{job="roundsman", instance="b", part="beat"}', values: 1 0+0x19}
      - {series: 'roundsman_recoveries_total{job="roundsman", instance="a", action="fail"}', values: 0 0 1+0x18}
      - {series: 'roundsman_recoveries_total{job="roundsman", instance="b", action="fail"}', values: 0 0 1+0x18}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RoundsmanPartStopped"}', value: 1}
          - {labels: '{alertname="RoundsmanFailedForGood"}', value: 1}

  - name: no supervisor at all is an alert
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RoundsmanDown"}', value: 1}
