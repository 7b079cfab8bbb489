about: >-
  The spec is from before such agents were refused.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_heuristics_ping, verify: false}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: cut, host: h4}
until: 15s
