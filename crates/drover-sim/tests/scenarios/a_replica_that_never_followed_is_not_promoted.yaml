about: >-
  After a switchover the other replica hangs on its way to the new primary, whose host then dies.
  It lacks what that primary did, so the service waits for the primary's host.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    placement: {hosts: [h3, h2]}
    resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 2s, do: {driver: {action: follow, conduct: hang}}, host: h3, for: 5s}
  - {at: 2s, do: {command: {move: {service: db, to: h2}}}}
  - {at: 4s, do: power_off, host: h2}
until: 16s
