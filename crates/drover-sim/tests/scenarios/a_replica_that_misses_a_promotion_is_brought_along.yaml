about: >-
  The replica on h3 is restarting when h2 is promoted, and then cannot follow it for a while. Until it
  does, it is not up and a move to it is refused. After that it can take over.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h1, h2, h3]}
    resources:
      - {name: data, role: promotable, ocf: {agent: 'sim:disk'}, check: {interval: 1s, failures: 4}, timeout: {start: 3s}}
script:
  - {at: 2s, do: {driver: {action: start, conduct: hang}}, host: h3, for: 2s}
  - {at: 2s, do: crash_service, host: h3}
  - {at: 4s, do: {command: {move: {service: db, to: h2}}}}
  - {at: 4s, do: {driver: {action: follow, conduct: fail}}, host: h3, for: 5s}
  - {at: 8s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 12s, do: {command: {move: {service: db, to: h3}}}}
until: 14s
