about: >-
  Each instance is exclusive and has data of its own. Scaling down keeps the data, to which the
  instance returns, until a purge.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    replicas: 3
    start_batch: 2
    resources:
      - {name: data, commands: {provision: [make]}, ocf: {agent: 'sim:disk'}}
script:
  - {at: 3s, do: {command: {scale: {service: db, replicas: 1}}}}
  - {at: 5s, do: {command: {scale: {service: db, replicas: 3}}}}
  - {at: 8s, do: {command: {scale: {service: db, replicas: 2, purge: true}}}}
until: 10s
