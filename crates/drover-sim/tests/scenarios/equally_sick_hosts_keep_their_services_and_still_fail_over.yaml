about: >-
  All hosts lose their gateway within a second, and nothing moves. Nor does a host that reboots look better than the rest.
  A failover still finds a host.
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
  - {at: 2s, do: sick, host: h1}
  - {at: 2900ms, do: sick, host: h2}
  - {at: 2900ms, do: sick, host: h3}
  - {at: 12s, do: power_off, host: h3, for: 1s}
  - {at: 28s, do: power_off, host: h1}
until: 34s
