about: >-
  One instance goes first, then the rest of its rack, then each other rack, a second apart.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent}
specs:
  - {kind: Host, name: h1, location: {rack: r2}}
  - {kind: Host, name: h2, location: {rack: r1}}
  - {kind: Host, name: h3, location: {rack: r2}}
  - {kind: Host, name: h4, location: {rack: r1}}
  - {kind: Host, name: h5, location: {rack: r2}}
  - {kind: Host, name: h6, location: {rack: r1}}
  - {kind: Service, name: web, topology: flex, replicas: 6, rollout: {by: rack, healthy_for: 1s}, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: web, topology: flex, replicas: 6, rollout: {by: rack, healthy_for: 1s}, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
until: 8s
