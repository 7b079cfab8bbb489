about: >-
  The cluster splits, with a service on each side and the leader in the minority. Only the majority
  fences.
hosts: {h1: control, h2: control, h3: control}
external_store: true
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h1]}}
  - {kind: Service, name: queue, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: cut, host: h1}
until: 30s
