about: >-
  The other instance keeps the old value through a restart in place and a failover. A rollback
  restores that value, and restarts nothing.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Secret, name: key, data: {a: good, b: one}}
  - {kind: Service, name: web, topology: flex, replicas: 2, placement: {hosts: [h1, h4, h2, h3]}, resources: [{name: server, process: {command: [serve, 'v1'], env: {KEY: {secret: key/a}}}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Secret, name: key, data: {a: broken, b: one}}]}}}}
  - {at: 3s, do: crash_service, host: h4}
  - {at: 5s, do: power_off, host: h4}
until: 12s
heal: true
