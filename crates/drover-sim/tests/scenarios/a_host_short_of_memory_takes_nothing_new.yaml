about: It keeps what it runs, and a failover passes it by.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h1, h2, h3]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, status: {hosts: [h2]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: memory_short, host: h2, for: 10s}
  - {at: 4s, do: destroy, host: h1}
until: 15s
