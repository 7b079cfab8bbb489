about: >-
  The leader holds db and is cut off. A successor is elected, fences it and starts db.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h1]}}
script:
  - {at: 5s, do: cut, host: h1, for: 10s}
until: 25s
