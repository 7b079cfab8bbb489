about: >-
  Checks that cannot run restart nothing. db is up again once they can. web dies meanwhile, and is
  not shown as available.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: db, resources: [{name: data, restarts: 0, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: web, resources: [{name: server, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 2s, do: checks_cannot_run, service: db, for: 20s}
  - {at: 2s, do: checks_cannot_run, service: web}
  - {at: 10s, do: crash_service, service: web}
until: 40s
