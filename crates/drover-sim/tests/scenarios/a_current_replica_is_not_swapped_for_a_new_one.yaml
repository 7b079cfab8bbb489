about: >-
  The replica that would stay on a current host is the one that goes, so the change is refused.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    status: {hosts: [h2, h3]}
    resources: &resources [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]
script:
  - at: 3s
    do: {command: {apply: {specs: [{kind: Service, name: db, topology: promotable, replicas: 1, placement: {hosts: [h3]}, resources: *resources}]}}}
until: 5s
