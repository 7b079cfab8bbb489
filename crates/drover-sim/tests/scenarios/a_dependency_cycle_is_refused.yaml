about: >-
  An apply that would close a cycle is refused, and nothing changes.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
  - kind: Service
    name: web
    after: [db]
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h1]}
script:
  - {at: 5s, do: {command: {apply: {specs: [{kind: Service, name: db, after: [web]}]}}}}
until: 10s
