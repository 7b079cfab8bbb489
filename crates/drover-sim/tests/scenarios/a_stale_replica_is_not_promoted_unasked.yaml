about: >-
  A replica is off while the primary goes on. After a full outage it boots first, and is promoted
  only by force.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, rejoin_grace: 5s}
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    placement: {hosts: [h2, h3]}
    status: {hosts: [h2, h3]}
    resources:
      - {name: data, role: promotable, ocf: {agent: 'sim:disk'}}
      - {name: address, role: primary, process: {command: [hold]}}
script:
  - {at: 3s, do: destroy, host: h3, for: 13s}
  - {at: 14s, do: destroy, host: h2}
  - {at: 14s, do: power_off, host: h1, for: 2s}
  - {at: 35s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 37s, do: {command: {move: {service: db, to: h3, force: true}}}}
until: 40s
