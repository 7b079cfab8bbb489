about: >-
  With `orchestrate: start` it waits for its preferred host, fences nobody, and returns with that
  host.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    orchestrate: start
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h2]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 5s, do: power_off, host: h2, for: 10s}
until: 25s
