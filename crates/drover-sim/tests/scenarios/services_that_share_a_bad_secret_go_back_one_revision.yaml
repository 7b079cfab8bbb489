about: >-
  Each asks for a rollback. The second finds the secret restored, and keeps its unrelated earlier
  change.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Secret, name: key, data: {a: good, b: one}}
  - {kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, 'v1'], env: {KEY: {secret: key/a}}}}]}
  - {kind: Service, name: api, topology: flex, replicas: 2, rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, 'v1'], env: {KEY: {secret: key/a}}}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 2, rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, 'v2'], env: {KEY: {secret: key/a}}}}]}, {kind: Service, name: api, topology: flex, replicas: 2, rollout: {healthy_for: 0s, on_failure: rollback}, resources: [{name: server, process: {command: [serve, 'v2'], env: {KEY: {secret: key/a}}}}]}]}}}}
  - {at: 3s, do: {command: {apply: {specs: [{kind: Secret, name: key, data: {a: broken, b: one}}]}}}}
until: 7s
