about: >-
  Disabling a service stops it and its dependents, and no command starts it.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: web
    after: [db]
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 3s, do: {command: {apply: {specs: [{kind: Service, name: db, disabled: true, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}]}}}}
  - {at: 5s, do: {command: {start: {service: db}}}}
until: 7s
