about: >-
  The store is down, full, slow and times out in turn. No service stops, not even a leased one.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
  - kind: Service
    name: cache
    takeover: lease
    resources: [{name: server, process: {command: [cache]}}]
    status: {hosts: [h3]}
script:
  - {at: 5s, do: store_down, for: 20s}
  - {at: 30s, do: store_full, for: 20s}
  - {at: 55s, do: {store_slow: 5s}, for: 20s}
  - {at: 80s, do: store_times_out, for: 20s}
until: 110s
