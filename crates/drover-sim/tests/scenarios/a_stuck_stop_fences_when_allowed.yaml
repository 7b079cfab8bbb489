about: >-
  db cannot be stopped, and its policy allows a fence. The host is fenced only after the stop has
  had its full time.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    stop_failure: fence
    resources: [{name: data, ocf: {agent: 'sim:disk'}, timeout: {stop: 20s}}]
    status: {hosts: [h2]}
  - kind: Service
    name: web
    placement: {hosts: [h2]}
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h2]}
script:
  - {at: 4s, do: {driver: {action: stop, conduct: hang}}, service: db}
  - {at: 5s, do: {command: {move: {service: db, to: h3}}}}
until: 45s
