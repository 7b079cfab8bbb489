about: >-
  Only the primary is fit for promotion. No scale or move may drop it, and when its host dies its
  replica waits for that host instead of starting empty on a spare one.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h3, h2]}
    resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 2s, do: {command: {attribute: {host: h3, lifetime: reboot, name: master-db_data, value: '-1'}}}}
  - {at: 3s, do: {command: {scale: {service: db, replicas: 1}}}}
  - {at: 4s, do: {command: {move: {service: db, from: h2}}}}
  - {at: 5s, do: power_off, host: h2}
until: 16s
