about: >-
  Told to fence itself, the leader hands over, and its successor cuts the power.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h1]}}
script:
  - {at: 5s, do: {command: {fence: {host: h1, confirm: false}}}}
until: 25s
