about: >-
  The agent gives one replica a negative score, and another disqualifies itself. Neither is
  promoted when the primary dies.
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
  - {at: 3s, do: {command: {attribute: {host: h3, lifetime: reboot, name: master-db_data, value: -INFINITY}}}}
  - {at: 4s, do: {command: {disqualify: {service: db, host: h1, why: its data is newer}}}}
  - {at: 6s, do: destroy, host: h2}
until: 14s
