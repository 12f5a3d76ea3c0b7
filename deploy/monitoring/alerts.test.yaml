rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: RefitControllerAbsent fires
    interval: 1m
    input_series: [{series: 'refit_controller_leader', values: 0x30}]
    promql_expr_test:
      - expr: ALERTS{alertname="RefitControllerAbsent"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="RefitControllerAbsent", alertstate="firing", severity="warning"}'
            value: 1
  - name: RefitPoolHalted fires
    interval: 1m
    input_series: [{series: 'refit_pool_halted{pool="worker"}', values: 1x30}]
    promql_expr_test:
      - expr: ALERTS{alertname="RefitPoolHalted"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="RefitPoolHalted", alertstate="firing", pool="worker", severity="warning"}'
            value: 1
  - name: RefitRenderDegraded fires
    interval: 1m
    input_series: [{series: 'refit_pool_render_degraded{pool="worker"}', values: 1x30}]
    promql_expr_test:
      - expr: ALERTS{alertname="RefitRenderDegraded"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="RefitRenderDegraded", alertstate="firing", pool="worker", severity="warning"}'
            value: 1
  - name: RefitRolloutBlocked fires
    interval: 1m
    input_series: [{series: 'refit_pool_waiting{pool="worker",reason="Gate"}', values: 1x90}]
    promql_expr_test:
      - expr: ALERTS{alertname="RefitRolloutBlocked"}
        eval_time: 70m
        exp_samples:
          - labels: 'ALERTS{alertname="RefitRolloutBlocked", alertstate="firing", pool="worker", reason="Gate", severity="warning"}'
            value: 1
  - name: RefitDrift fires
    interval: 1m
    input_series: [{series: 'refit_pool_drifted_machine_count{pool="worker"}', values: 2x30}]
    promql_expr_test:
      - expr: ALERTS{alertname="RefitDrift"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="RefitDrift", alertstate="firing", pool="worker", severity="info"}'
            value: 1
  - name: MCCDrainError fires
    interval: 1m
    input_series: [{series: 'mcc_drain_err{node="a"}', values: 1x30}]
    promql_expr_test:
      - expr: ALERTS{alertname="MCCDrainError"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="MCCDrainError", alertstate="firing", node="a", severity="warning"}'
            value: 1
  - name: MCCPoolAlert fires
    interval: 1m
    input_series: [{series: 'mcc_pool_alert{node="a"}', values: 1x30}]
    promql_expr_test:
      - expr: ALERTS{alertname="MCCPoolAlert"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="MCCPoolAlert", alertstate="firing", node="a", severity="warning"}'
            value: 1
  - name: MCDRebootError fires
    interval: 1m
    input_series: [{series: 'mcd_reboots_failed_total{instance="a"}', values: 0x10 1x20}]
    promql_expr_test:
      - expr: ALERTS{alertname="MCDRebootError"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="MCDRebootError", alertstate="firing", instance="a", severity="critical"}'
            value: 1
  - name: MCDPivotError fires
    interval: 1m
    input_series: [{series: 'mcd_pivot_errors_total{instance="a"}', values: 0x10 1x20}]
    promql_expr_test:
      - expr: ALERTS{alertname="MCDPivotError"}
        eval_time: 20m
        exp_samples:
          - labels: 'ALERTS{alertname="MCDPivotError", alertstate="firing", instance="a", severity="warning"}'
            value: 1
  - name: a healthy cluster, waiting for its window, raises nothing
    interval: 1m
    input_series:
      - {series: 'refit_controller_leader{instance="a"}', values: 1x90}
      - {series: 'refit_controller_leader{instance="b"}', values: 0x90}
      - {series: 'refit_pool_halted{pool="worker"}', values: 0x90}
      - {series: 'refit_pool_render_degraded{pool="worker"}', values: 0x90}
      - {series: 'refit_pool_drifted_machine_count{pool="worker"}', values: 0x90}
      - {series: 'refit_pool_waiting{pool="worker",reason="Window"}', values: 1x90}
      - {series: 'mcd_reboots_failed_total{instance="a"}', values: 1x90}
      - {series: 'mcd_pivot_errors_total{instance="a"}', values: 1x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
