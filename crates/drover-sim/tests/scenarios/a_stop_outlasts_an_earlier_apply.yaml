about: >-
  A service is applied again while its namesake is still being deleted, and is stopped at once. The
  apply's steps, which clear what the namesake left, must not undo that stop.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - &db {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 2s, do: {command: {delete: {specs: [{kind: service, name: db}]}}}}
  - {at: 2010ms, do: {command: {apply: {specs: [*db]}}}}
  - {at: 2011ms, do: {command: {stop: {service: db}}}}
until: 4s
