about: >-
  db fails on every host. It is not tried again until retry_after has passed, and then comes up
  unaided.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, retry_after: 1m}
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {driver: {action: start, conduct: fail}}, for: 20s}
  - {at: 5s, do: crash_service}
until: 90s
