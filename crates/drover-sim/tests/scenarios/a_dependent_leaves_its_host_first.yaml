about: >-
  A service and its dependent move together. They stop in reverse.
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
  - {kind: Group, name: pair, rule: together, level: host, members: [db, web]}
script:
  - {at: 2s, do: {command: {move: {service: db}}}}
until: 4s
