about: >-
  A service leaves a host that has lost its gateway, passes over another, and is neither given back nor moved back while the fault lasts.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Cluster
    checks: [{name: gateway, ping: [192.0.2.254], interval: 1s}]
  - kind: Service
    name: db
    placement: {hosts: [h1, h2, h3], giveback_after: 2s}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: sick, host: h1, for: 20s}
  - {at: 2s, do: sick, host: h2}
  - {at: 16s, do: {command: {move: {service: db, to: h2}}}}
until: 32s
