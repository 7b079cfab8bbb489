about: >-
  A probe finds that the device says "off" of a live host. The next leader knows that too, and db
  waits until the device says "on" again.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, fence_probe: 2s}
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 1s, do: {fence: lie}, host: h4, for: 24s}
  - {at: 8s, do: power_off, host: leader}
  - {at: 8s, do: cut, host: h4}
until: 32s
