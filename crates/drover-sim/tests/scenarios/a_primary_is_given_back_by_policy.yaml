about: >-
  h2 is late, so h3 gets the primary. That goes to h2 after the period, which a new leader
  begins anew.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, topology: promotable, replicas: 2, placement: {hosts: [h2, h3], giveback_after: 10s}, resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 8s, do: power_off, host: h1}
until: 25s
