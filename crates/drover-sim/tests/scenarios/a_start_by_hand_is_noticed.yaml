about: >-
  A service that waits for a command is started by hand. Drover adopts it, and restarts it when it
  dies.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    orchestrate: 'no'
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 3s, do: start_by_hand, host: h3, service: db}
  - {at: 12s, do: crash_service}
until: 20s
