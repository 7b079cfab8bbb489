about: >-
  The holder is cut off. It stops db when its lease ends, db starts elsewhere, and nobody is
  switched off.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    takeover: lease
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h2]}
script:
  - {at: 5s, do: cut, host: h2, for: 20s}
until: 30s
