about: >-
  db cannot start anywhere. It tries each host once and then stays failed, and status says until
  when.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {driver: {action: start, conduct: fail}}}
  - {at: 5s, do: crash_service}
until: 120s
