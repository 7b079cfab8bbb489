about: Every copy of web runs out of restarts, and the only host of edge is lost. Each says so with an event.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: web, topology: flex, replicas: 2, placement: {hosts: [h1, h2]}, resources: [{name: server, restarts: 0, process: {command: [serve]}}]}
  - {kind: Service, name: edge, topology: span, placement: {hosts: [h3]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 2s, do: crash_service, service: web}
  - {at: 3s, do: destroy, host: h3}
until: 20s
