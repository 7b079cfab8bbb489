about: >-
  An override gives one host other resources, so applying it restarts only the instance there.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    rollout: {healthy_for: 0s}
    name: web
    topology: span
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: web, rollout: {healthy_for: 0s}, topology: span, resources: [{name: server, process: {command: [serve]}}], overrides: [{hosts: [h2], resources: [{name: server, process: {command: [serve, '{host}']}}]}]}]}}}}
until: 4s
