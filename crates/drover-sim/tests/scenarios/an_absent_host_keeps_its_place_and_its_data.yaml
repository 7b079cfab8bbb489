about: >-
  The host with the only data of db is gone for ten minutes. It is not removed, and nothing is
  unprovisioned or provisioned anew. It is back without a join, and db starts there.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    status: {hosts: [h3]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}, commands: {provision: [make]}}]
script:
  - {at: 5s, do: destroy, host: h3, for: 10m}
until: 11m
