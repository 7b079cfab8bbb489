about: >-
  The host that is cut off is left pending, and a job of Drover's own rolls it when it returns.
hosts: {h1: control, h2: control, h3: control, h4: agent}
specs:
  - {kind: Service, name: web, rollout: {healthy_for: 0s}, topology: span, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: cut, host: h4, for: 9s}
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s}, topology: span, resources: [{name: server, process: {command: [serve, v2]}}]}]}}}}
until: 14s
