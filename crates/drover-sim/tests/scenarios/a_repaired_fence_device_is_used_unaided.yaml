about: >-
  The fence device fails for a while. Failover goes ahead once it works, and no warning is left.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {fence: fail}, host: h2, for: 15s}
  - {at: 5s, do: power_off, host: h2}
until: 35s
