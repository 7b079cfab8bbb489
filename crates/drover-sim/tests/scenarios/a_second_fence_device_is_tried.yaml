about: >-
  The first fence device does not answer, so the second is tried, and gives the proof.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_bmc, timeout: 10s}, {agent: fence_pdu, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {fence: hang}, host: h2, for: 5s}
  - {at: 5s, do: power_off, host: h2}
until: 30s
