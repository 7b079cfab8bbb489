about: >-
  All hosts boot after a power cut, and db is slow to start. Each service waits until the one before
  it is up.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}, timeout: {start: 10s}}]
    status: {hosts: [h3]}
  - kind: Service
    name: queue
    after: [db]
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h2]}
  - kind: Service
    name: web
    after: [queue]
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h1]}
script:
  - {at: 5s, do: power_off, for: 5s}
  - {at: 6s, do: {driver: {action: start, conduct: late}}, service: db}
until: 30s
