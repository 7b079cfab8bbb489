about: >-
  After a rollout, `ok_to_stop` refuses on every host. The rollback stops no instance until that ends
  at 10s, and then takes both back, one at a time.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: web, rollout: {healthy_for: 0s}, topology: flex, replicas: 2, ok_to_stop: [check], resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s}, topology: flex, replicas: 2, ok_to_stop: [check], resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
  - {at: 4s, do: programs_fail, for: 6s}
  - {at: 5s, do: {command: {rollback: {service: web}}}}
until: 15s
