about: >-
  Four of seven hosts are cut off together. db runs on, and status says why nobody is fenced and
  what would end the hold.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent, h7: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: cut, host: h4}
  - {at: 5s, do: cut, host: h5}
  - {at: 5s, do: cut, host: h6}
  - {at: 5s, do: cut, host: h7}
until: 30s
