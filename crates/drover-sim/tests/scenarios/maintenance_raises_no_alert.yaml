about: The instances that have no other host wait for theirs. No service is blocked or in trouble.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: edge, topology: span, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, topology: flex, replicas: 3, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 2s, do: {command: {host: {host: h3, change: {set_aside: {aside: maintenance, force: false}}}}}}
  - {at: 5s, do: destroy, host: h3}
until: 15s
