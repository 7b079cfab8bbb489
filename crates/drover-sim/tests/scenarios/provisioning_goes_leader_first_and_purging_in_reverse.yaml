about: >-
  Dependencies are provisioned first, the leader before the other hosts, and what is shared once.
  A purge goes the other way.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    orchestrate: 'no'
    placement: {hosts: [h2, h3]}
    status: {hosts: [h2]}
    resources:
      - {name: disk, shared: true, commands: {provision: [format]}, ocf: {agent: 'sim:disk'}}
      - {name: server, commands: {provision: [install]}, process: {command: [serve]}}
  - kind: Service
    name: web
    orchestrate: 'no'
    after: [db]
    placement: {hosts: [h1]}
    status: {hosts: [h1]}
    resources:
      - {name: server, commands: {provision: [install]}, process: {command: [serve]}}
script:
  - {at: 2s, do: {command: {provision: {service: web}}}}
  - {at: 5s, do: {command: {purge: {services: [db]}}}}
  - {at: 6s, do: {command: {unprovision: {services: [web]}}}}
  - {at: 7s, do: {command: {start: {service: web}}}}
  - {at: 8s, do: {command: {purge: {services: [db, web]}}}}
until: 11s
