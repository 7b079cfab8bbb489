about: The instances that have no other host wait for theirs. No service is blocked or in trouble, and no job fails.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: edge, topology: span, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, topology: flex, replicas: 3, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 2s, do: {command: {host: {host: h3, change: {set_aside: {aside: maintenance, force: false}}}}}}
  - {at: 5s, do: destroy, host: h3}
  - {at: 10s, do: {command: {restart: {service: web}}}}
  - {at: 12s, do: {command: {stop: {service: web}}}}
  - {at: 13s, do: {command: {start: {service: web}}}}
until: 15s
