about: >-
  After ten minutes without a restart, a failure is no longer blamed on the revision.
hosts: {h1: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, restarts: 0, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s}, resources: [{name: server, restarts: 0, process: {command: [serve, 'v2']}}]}]}}}}
  - {at: 610s, do: crash_service}
until: 612s
