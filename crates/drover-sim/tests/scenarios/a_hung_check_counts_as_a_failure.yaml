about: >-
  The checks of db hang on one host. Each ends at its deadline and counts as a failure, while web is
  still supervised there.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}, restarts: 0, check: {timeout: 5s}}]
    status: {hosts: [h2]}
  - kind: Service
    name: web
    placement: {hosts: [h2]}
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h2]}
script:
  - {at: 3s, do: {driver: {action: check, conduct: hang}}, host: h2, service: db}
  - {at: 8s, do: crash_service, service: web}
until: 35s
