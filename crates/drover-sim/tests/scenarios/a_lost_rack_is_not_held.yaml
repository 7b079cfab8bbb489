about: >-
  Four of seven hosts vanish together, but they are one rack. Failover goes ahead at once.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent, h7: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Host, name: h4, location: {rack: r2}, fence: [{agent: fence_sim, timeout: 10s}]}
  - {kind: Host, name: h5, location: {rack: r2}, fence: [{agent: fence_sim, timeout: 10s}]}
  - {kind: Host, name: h6, location: {rack: r2}, fence: [{agent: fence_sim, timeout: 10s}]}
  - {kind: Host, name: h7, location: {rack: r2}, fence: [{agent: fence_sim, timeout: 10s}]}
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: power_off, host: h4}
  - {at: 5s, do: power_off, host: h5}
  - {at: 5s, do: power_off, host: h6}
  - {at: 5s, do: power_off, host: h7}
until: 20s
