about: >-
  A probe that hangs does not show that anybody started a service which waits for a command.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, orchestrate: 'no', resources: [{name: data, ocf: {agent: 'sim:disk'}, check: {timeout: 1s}}]}
script:
  - {at: 0s, do: {driver: {action: probe, conduct: hang}}, host: h2, service: db, for: 2s}
until: 12s
