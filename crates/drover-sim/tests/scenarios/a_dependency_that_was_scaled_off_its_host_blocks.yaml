about: >-
  web comes after db on h2, where db has only the data of an instance that was scaled down. The
  start fails, and does not wait for ever.
hosts: {h1: control, h2: agent}
specs:
  - kind: Service
    name: db
    replicas: 2
    placement: {hosts: [h1, h2]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}, commands: {provision: [make]}}]
  - kind: Service
    name: web
    after: [db@h2]
    orchestrate: 'no'
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 3s, do: {command: {scale: {service: db, replicas: 1, purge: false}}}}
  - {at: 6s, do: {command: {start: {service: web}}}}
until: 10s
