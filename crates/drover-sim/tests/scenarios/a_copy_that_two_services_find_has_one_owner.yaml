about: >-
  Two services ask one agent the same question, so what both find on h2 may be one copy. Only the
  first to find it adopts it.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, orchestrate: 'no', resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: twin, orchestrate: 'no', resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 3s, do: start_by_hand, host: h2, service: db}
  - {at: 3s, do: start_by_hand, host: h2, service: twin}
  - {at: 10s, do: {command: {start: {service: db}}}}
until: 15s
