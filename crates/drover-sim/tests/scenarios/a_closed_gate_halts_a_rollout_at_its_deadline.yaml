about: >-
  A gate that can never open is refused at once. One that stays closed raises an alert and halts the
  rollout, which a retry takes up again.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: web, topology: flex, replicas: 3, ok_to_stop: [check], rollout: {healthy_for: 0s, deadline: 5s}, resources: [{name: server, process: {command: [serve, v1]}}]}
  - {kind: Service, name: full, topology: flex, replicas: {min: 2, target: 2, max: 2}, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: full, topology: flex, replicas: {min: 2, target: 2, max: 2}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 2s, do: programs_fail, host: h2, for: 8s}
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 3, ok_to_stop: [check], rollout: {healthy_for: 0s, deadline: 5s}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 11s, do: {command: {retry: {job: '1'}}}}
until: 13s
