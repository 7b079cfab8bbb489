about: >-
  With `orchestrate: no` it starts only on command, yet a resource that dies is restarted, and a
  changed spec too.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    orchestrate: 'no'
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 3s, do: {command: {start: {service: db}}}}
  - {at: 5s, do: crash_service}
  - {at: 8s, do: {command: {apply: {specs: [{kind: Service, name: db, orchestrate: 'no', resources: [{name: server, process: {command: [newer]}}]}]}}}}
  - {at: 10s, do: power_off, host: holder, for: 1s}
until: 20s
