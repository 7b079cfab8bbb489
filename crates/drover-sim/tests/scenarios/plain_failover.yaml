about: >-
  The holder loses power. It is fenced, db starts elsewhere, and the host is switched on and
  rejoins.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: power_off, host: h2}
until: 20s
