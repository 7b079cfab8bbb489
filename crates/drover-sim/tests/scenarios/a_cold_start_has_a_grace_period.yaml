about: >-
  After a full outage a slow host is not fenced and keeps its service. The next time it stays
  away, and the grace runs out.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, rejoin_grace: 20s}
  - kind: Service
    name: db
    placement: {hosts: [h3, h2]}
    status: {hosts: [h3]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 2s, do: destroy, host: h3, for: 12s}
  - {at: 2s, do: power_off, for: 1s}
  - {at: 25s, do: destroy, host: h3}
  - {at: 25s, do: power_off, for: 1s}
until: 55s
