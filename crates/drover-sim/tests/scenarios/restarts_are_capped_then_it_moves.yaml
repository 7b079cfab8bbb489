about: >-
  web keeps dying on one host. It is restarted there twice, and then moves.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, process: {command: [web]}}], status: {hosts: [h1]}}
script:
  - {at: 5s, do: crash_service, host: h1}
  - {at: 8s, do: crash_service, host: h1}
  - {at: 11s, do: crash_service, host: h1}
until: 20s
