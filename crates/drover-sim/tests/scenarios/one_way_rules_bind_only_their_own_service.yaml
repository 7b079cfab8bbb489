about: The database moves onto the host that avoids it. That service leaves, and the one that requires it follows.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: db, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: backup, placement: {requires: [db]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: batch, placement: {avoids: [db]}, status: {hosts: [h2]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: {command: {move: {service: db, to: h2}}}}
  - {at: 6s, do: {command: {move: {service: backup}}}}
  - {at: 7s, do: {command: {stop: {service: db}}}}
  - {at: 8s, do: {command: {restart: {service: backup}}}}
until: 10s
