about: >-
  The device truly says "off" while the host still counts as up. The takeover goes ahead.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, fence_probe: 1s}
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: power_off, host: h4}
until: 10s
