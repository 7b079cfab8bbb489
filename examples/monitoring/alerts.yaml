# Prometheus rules for Drover. Each alert has a section in docs/paged.md.
groups:
  - name: drover
    rules:
      - alert: DroverNoQuorum
        expr: max by (job) (drover_quorum) == 0 or absent(drover_quorum)
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No control host reaches a leader, so nothing fails over."}
      - alert: DroverOutage
        expr: time() - max by (job, service) (drover_service_last_outage_timestamp_seconds) < 300
        labels: {severity: page}
        annotations: {summary: "A fault took {{ $labels.service }} down. Run: drover incidents {{ $labels.service }}"}
      - alert: DroverServiceDown
        expr: max by (job, service) (drover_service_down) == 1
        for: 3m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.service }} is down. Run: drover why {{ $labels.service }}"}
      - alert: DroverServiceDegraded
        expr: max by (job, service) (drover_service_troubled unless drover_service_down unless drover_service_unknown) == 1
        for: 3m
        labels: {severity: page}
        annotations: {summary: "Part of {{ $labels.service }} has failed. Run: drover why {{ $labels.service }}"}
      - alert: DroverServiceUnknown
        expr: max by (job, service) (drover_service_unknown) == 1
        for: 10m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.service }} cannot be checked. Run: drover why {{ $labels.service }}"}
      - alert: DroverHostDown
        expr: max by (job, host) (drover_host_down) == 1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.host }} is down, and not in maintenance."}
      - alert: DroverNoFailover
        expr: max by (job, service) (drover_service_exposed) == 1
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.service }} would not survive the loss of its host."}
      - alert: DroverWouldNotSurvive
        expr: max by (job, service) (drover_service_would_not_survive unless on (job, service) drover_service_exposed) == 1
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.service }} would not survive what it must. Run: drover prove"}
      - alert: DroverWarnings
        expr: max by (job) (drover_warnings) > 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "The status has warnings. Run: drover doctor"}
      - alert: DroverJobStuck
        expr: max by (job) (drover_oldest_job_age_seconds) > 6 * 3600
        labels: {severity: ticket}
        annotations: {summary: "A job is over six hours old. Run: drover job ls"}
