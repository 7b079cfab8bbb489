about: >-
  All control hosts are off. Only the leased service stops, and on their return the others are not
  restarted.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
  - kind: Service
    name: web
    topology: flex
    replicas: {min: 1, target: 2, max: 2}
    placement: {hosts: [h4, h5]}
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h4, h5]}
  - kind: Service
    name: cache
    takeover: lease
    resources: [{name: server, process: {command: [cache]}}]
    status: {hosts: [h5]}
script:
  - {at: 5s, do: power_off, host: controls, for: 30s}
until: 50s
