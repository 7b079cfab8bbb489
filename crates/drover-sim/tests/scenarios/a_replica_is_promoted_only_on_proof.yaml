about: >-
  The primary is cut off and fenced before a replica is promoted. Then it is switched back, and
  the service stops with the primary last.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h2, h3, h1]}
    resources:
      - {name: data, role: promotable, ocf: {agent: 'sim:disk'}}
      - {name: address, role: primary, process: {command: [hold]}}
script:
  - {at: 3s, do: cut, host: h2, for: 6s}
  - {at: 18s, do: {command: {place: {service: db}}}}
  - {at: 21s, do: {command: {stop: {service: db}}}}
until: 24s
