about: >-
  db dies on a host whose agent cannot write at all, not even into its reserve. The service is
  blocked, says why, and moves once the agent can record that its epoch is closed.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: disk_full, host: h2, for: 25s}
  - {at: 5s, do: {driver: {action: start, conduct: fail}}, host: h2}
  - {at: 6s, do: crash_service, host: h2}
until: 40s
