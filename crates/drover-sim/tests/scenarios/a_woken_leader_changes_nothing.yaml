about: >-
  The leader pauses just as it sends the orders for a move. Its successor moves db there and back,
  and the old leader changes nothing when it wakes.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 5s, when: orders, do: pause_daemon, host: leader, for: 15s}
  - {at: 12s, do: {command: {move: {service: db, to: h2}}}}
until: 30s
