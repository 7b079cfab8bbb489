about: >-
  db already runs on two hosts. Drover touches neither copy, and status says what to do.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 0s, do: start_by_hand, host: h2, service: db}
  - {at: 0s, do: start_by_hand, host: h3, service: db}
until: 20s
