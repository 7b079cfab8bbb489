about: >-
  The fence device died with its host. No answer is no proof, so db stays blocked and status says on
  what.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {fence: hang}, host: h2}
  - {at: 5s, do: power_off, host: h2}
until: 45s
