about: >-
  A service fails over on its old revision, and is then due in both lanes. One rollout is asked for, and
  stays halted when the new revision dies.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve, good]}, restarts: 0}]
script:
  - {at: 2970ms, do: power_off, host: h1}
  - at: 5s
    do: {command: {apply: {specs: [{kind: Service, name: db, resources: [{name: server, process: {command: [serve, "dies:3s"]}, restarts: 0}]}]}}}
until: 20s
