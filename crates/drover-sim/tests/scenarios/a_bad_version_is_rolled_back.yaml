about: >-
  One that cannot start stops at the canary. One that crashes later is taken off each instance that
  has it.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: web, topology: flex, replicas: 3, rollout: {on_failure: rollback, healthy_for: 2s}, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 3, rollout: {on_failure: rollback, healthy_for: 2s}, resources: [{name: server, process: {command: [serve, broken]}}]}]}}}}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 3, rollout: {on_failure: rollback, healthy_for: 2s}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 7s, do: crash_service, host: h1}
until: 16s
