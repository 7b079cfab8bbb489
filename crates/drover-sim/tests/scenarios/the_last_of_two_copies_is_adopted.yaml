about: >-
  db already runs on two hosts. Once one copy is stopped by hand, the other is adopted.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 0s, do: start_by_hand, host: h2, service: db}
  - {at: 0s, do: start_by_hand, host: h3, service: db}
  - {at: 10s, do: stop_by_hand, host: h2, service: db}
until: 25s
