about: The host that a service was moved off still takes it in a failover.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h1, h2]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: {command: {move: {service: db}}}}
  - {at: 6s, do: destroy, host: h2}
until: 15s
