about: >-
  An optional resource that cannot be restarted disturbs neither those after it nor a dependent.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources:
      - {name: data, ocf: {agent: 'sim:disk'}}
      - {name: extra, optional: true, restarts: 1, process: {command: [extra]}}
      - {name: unused, disabled: true, process: {command: [never]}}
      - {name: server, process: {command: [serve]}}
  - kind: Service
    name: web
    after: [db]
    orchestrate: 'no'
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {driver: {action: start, conduct: fail}}, resource: extra}
  - {at: 3s, do: crash_service, resource: extra}
  - {at: 5s, do: {command: {start: {service: web}}}}
until: 8s
