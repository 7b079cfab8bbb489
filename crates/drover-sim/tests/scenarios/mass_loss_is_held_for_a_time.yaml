about: >-
  Four of seven hosts vanish together. Nobody is fenced until hold_for has passed.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent, h7: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, hold_for: 1m}
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: power_off, host: h4}
  - {at: 5s, do: power_off, host: h5}
  - {at: 5s, do: power_off, host: h6}
  - {at: 5s, do: power_off, host: h7}
until: 80s
