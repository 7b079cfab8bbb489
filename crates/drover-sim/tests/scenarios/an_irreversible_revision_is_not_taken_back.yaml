about: >-
  It may have converted the data, so the service stays down.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s, irreversible: true}, resources: [{name: server, process: {command: [serve, 'broken']}}]}]}}}}
until: 4s
