about: >-
  Three services on three hosts start in order, stop in reverse, and return when the first is
  started.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h3]}}
  - kind: Service
    name: queue
    after: [db]
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h2]}
  - kind: Service
    name: web
    after: [queue]
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h1]}
script:
  - {at: 5s, do: {command: {stop: {service: db}}}}
  - {at: 10s, do: {command: {start: {service: db}}}}
until: 15s
