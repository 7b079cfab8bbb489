about: >-
  A flex service is placed on named hosts, and then given back to those that it prefers.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: web
    topology: flex
    replicas: 2
    placement: {hosts: [h1, h2, h3, h4]}
    status: {hosts: [h1, h2]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {command: {place: {service: web, hosts: [h3, h4]}}}}
  - {at: 4s, do: {command: {place: {service: web}}}}
  - {at: 6s, do: {command: {move: {service: web, from: h1, to: h4}}}}
until: 8s
