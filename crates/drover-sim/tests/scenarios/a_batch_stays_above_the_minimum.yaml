about: >-
  A batch of three would leave too few, so two go at a time. With max_unavailable, one does.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent}
specs:
  - {kind: Service, name: web, topology: flex, replicas: {min: 4, target: 6, max: 6}, rollout: {healthy_for: 0s, canary: 0, batch: 3}, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: {min: 4, target: 6, max: 6}, rollout: {healthy_for: 0s, canary: 0, batch: 3}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: {min: 4, target: 6, max: 6}, rollout: {healthy_for: 0s, canary: 0, batch: 3, max_unavailable: 1}, resources: [{name: server, process: {command: [serve, v3]}}]}]}}}}
until: 8s
