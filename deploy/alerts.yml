# Prometheus rules for narrows-agent. They expect the job to be named `narrows`.
# `promtool test rules alerts.test.yml` checks them.
groups:
  - name: narrows-agent
    rules:
      - alert: NarrowsAgentDown
        expr: up{job="narrows"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer."

      - alert: NarrowsAgentUnhealthy
        expr: narrows_agent_healthy == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot record or store. Its /healthz says why."

      - alert: NarrowsAgentLosingData
        expr: rate(narrows_agent_lost_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps losing {{ $labels.what }} ({{ $labels.cause }})."

      - alert: NarrowsAgentCostly
        # Under --sample auto there is a budget, which grows with the host's load.
        expr: |
          rate(narrows_agent_cpu_seconds_total[5m]) > 0.1
          unless rate(narrows_agent_cost_seconds_total[5m]) < 1.2 * rate(narrows_agent_budget_seconds_total[5m])
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The agent on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of a core."

  - name: narrows-services
    rules:
      # The second clause keeps a service with a handful of RPCs quiet.
      - alert: NarrowsRpcsFailing
        expr: |
          sum by (service, pod_namespace, role, port) (rate(narrows_rpcs_total{outcome!="complete"}[5m]))
            / sum by (service, pod_namespace, role, port) (rate(narrows_rpcs_total[5m])) > 0.05
          and sum by (service, pod_namespace, role, port) (rate(narrows_rpcs_total[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service }}'s RPCs as a {{ $labels.role }} on port {{ $labels.port }} fail."

      - alert: NarrowsTooFewSamples
        expr: |
          sum by (service, pod_namespace, role, port) (increase(narrows_rpcs_recorded_total[5m])) < 100
          and sum by (service, pod_namespace, role, port) (increase(narrows_rpcs_total[5m])) > 300
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.service }}'s figures as a {{ $labels.role }} on port {{ $labels.port }} rest on too few sampled RPCs. Raise cpu-budget."

      # Waiting for an application or for distance is normal, and for these it is not.
      - alert: NarrowsServiceConstrained
        expr: |
          sum by (service, pod_namespace, role, port, constraint)
              (rate(narrows_constraint_seconds_total{constraint=~"local-host|rate-limiter|bandwidth|loss"}[5m]))
            / ignoring (constraint) group_left
              sum by (service, pod_namespace, role, port) (rate(narrows_constraint_seconds_total[5m])) > 0.3
          and ignoring (constraint)
              sum by (service, pod_namespace, role, port) (rate(narrows_constraint_seconds_total[5m])) > 0.5
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service }}'s time as a {{ $labels.role }} on port {{ $labels.port }} goes to {{ $labels.constraint }}."
