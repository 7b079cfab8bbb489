about: >-
  The second host in the order is sick, so the service fails over to the third.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Cluster
    checks: [{name: gateway, ping: [192.0.2.254], interval: 1s}]
  - kind: Service
    name: db
    placement: {hosts: [h1, h2, h3]}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 1s, do: sick, host: h2}
  - {at: 7s, do: power_off, host: h1}
until: 13s
