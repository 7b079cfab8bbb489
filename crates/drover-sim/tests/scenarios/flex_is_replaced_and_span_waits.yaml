about: >-
  A host is lost with a flex and a span instance. The first is replaced, the second waits for its
  host, and nobody is fenced.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: web
    topology: flex
    replicas: {min: 1, target: 2, max: 2}
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h1, h3]}
  - {kind: Service, name: metrics, topology: span, resources: [{name: server, process: {command: [metrics]}}]}
script:
  - {at: 5s, do: power_off, host: h3, for: 15s}
until: 30s
