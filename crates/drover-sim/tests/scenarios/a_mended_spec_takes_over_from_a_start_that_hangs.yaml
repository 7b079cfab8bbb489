about: >-
  The same spec again leaves the rollout alone. Another one ends it.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 1s}, resources: [{name: server, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {driver: {action: start, conduct: hang}}, for: 1s}
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 1s}, resources: [{name: server, process: {command: [serve, 'v2']}}]}]}}}}
  - {at: 3s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 1s}, resources: [{name: server, process: {command: [serve, 'v2']}}]}]}}}}
  - {at: 6s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 1s}, resources: [{name: server, process: {command: [serve, 'v3']}}]}]}}}}
until: 12s
