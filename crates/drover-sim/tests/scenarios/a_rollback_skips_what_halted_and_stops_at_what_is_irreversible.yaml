about: >-
  It goes to the last sound revision, and never back past one that is marked irreversible.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: web, rollout: {healthy_for: 0s}, topology: flex, replicas: 2, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s}, topology: flex, replicas: 2, resources: [{name: server, process: {command: [serve, broken]}}]}]}}}}
  - {at: 3s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s}, topology: flex, replicas: 2, resources: [{name: server, process: {command: [serve, broken, again]}}]}]}}}}
  - {at: 5s, do: {command: {rollback: {service: web}}}}
  - {at: 7s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 0s, irreversible: true}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 9s, do: {command: {rollback: {service: web}}}}
until: 10s
