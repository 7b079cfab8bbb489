about: >-
  The instance on h4 loses its host while the canary is watched. It comes back with the revision
  that it ran, and has its turn later.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, topology: flex, replicas: 2, placement: {hosts: [h1, h4, h2, h3]}, resources: [{name: server, process: {command: [serve, 'v1']}}]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 2, placement: {hosts: [h1, h4, h2, h3]}, resources: [{name: server, process: {command: [serve, 'v2']}}]}]}}}}
  - {at: 2s, do: destroy, host: h4}
until: 18s
