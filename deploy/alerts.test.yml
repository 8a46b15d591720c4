# Each alert fires for the host or service that has its fault, and not for the healthy one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="narrows", instance="bad"}', values: "0+0x30" }
      - { series: 'up{job="narrows", instance="good"}', values: "1+0x30" }
      - { series: 'narrows_agent_healthy{instance="bad"}', values: "0+0x30" }
      - { series: 'narrows_agent_healthy{instance="good"}', values: "1+0x30" }
      - { series: 'narrows_agent_lost_total{instance="bad", what="events", cause="ring_full"}', values: "0+5x30" }
      - { series: 'narrows_agent_lost_total{instance="good", what="events", cause="ring_full"}', values: "7+0x30" }
      - { series: 'narrows_agent_cpu_seconds_total{instance="bad"}', values: "0+12x30" }
      - { series: 'narrows_agent_cpu_seconds_total{instance="good"}', values: "0+1x30" }
      - { series: 'narrows_agent_cpu_seconds_total{instance="large"}', values: "0+12x30" }
      - { series: 'narrows_agent_cost_seconds_total{instance="large"}', values: "0+30x30" }
      - { series: 'narrows_agent_budget_seconds_total{instance="large"}', values: "0+31x30" }
      - { series: 'narrows_rpcs_total{service="api", role="server", port="80", outcome="complete"}', values: "0+900x30" }
      - { series: 'narrows_rpcs_total{service="api", role="server", port="80", outcome="reset"}', values: "0+100x30" }
      - { series: 'narrows_rpcs_total{service="rare", role="server", port="81", outcome="reset"}', values: "0+1x30" }
      - { series: 'narrows_constraint_seconds_total{service="api", role="server", port="80", constraint="loss"}', values: "0+40x30" }
      - { series: 'narrows_constraint_seconds_total{service="api", role="server", port="80", constraint="application"}', values: "0+60x30" }
      - { series: 'narrows_constraint_seconds_total{service="rare", role="server", port="81", constraint="loss"}', values: "0+1x30" }
      - { series: 'narrows_rpcs_recorded_total{service="api", role="server", port="80"}', values: "0+2x30" }
      - { series: 'narrows_rpcs_recorded_total{service="rare", role="server", port="81"}', values: "0+1x30" }
    alert_rule_test:
      - alertname: NarrowsTooFewSamples
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info, service: api, role: server, port: "80" }
            exp_annotations: { summary: "api's figures as a server on port 80 rest on too few sampled RPCs. Raise cpu-budget." }
      - alertname: NarrowsAgentDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, job: narrows, instance: bad }
            exp_annotations: { summary: "The agent on bad does not answer." }
      - alertname: NarrowsAgentUnhealthy
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "The agent on bad cannot record or store. Its /healthz says why." }
      - alertname: NarrowsAgentLosingData
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, what: events, cause: ring_full }
            exp_annotations: { summary: "The agent on bad keeps losing events (ring_full)." }
      - alertname: NarrowsAgentCostly
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info, instance: bad }
            exp_annotations: { summary: "The agent on bad uses 20% of a core." }
      - alertname: NarrowsRpcsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, service: api, role: server, port: "80" }
            exp_annotations: { summary: "10% of api's RPCs as a server on port 80 fail." }
      - alertname: NarrowsServiceConstrained
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info, service: api, role: server, port: "80", constraint: loss }
            exp_annotations: { summary: "40% of api's time as a server on port 80 goes to loss." }
