about: >-
  The primary crashes, and its restart in place hangs. The other replica is promoted meanwhile.
  When that one crashes and is back at once, the copy that kept running is preferred to it.
hosts: {h1: control, h2: control, h3: control}
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    placement: {hosts: [h3, h2]}
    resources:
      - {name: data, role: promotable, ocf: {agent: 'sim:disk'}, check: {interval: 1s}, timeout: {start: 10s}}
script:
  - {at: 2s, do: {driver: {action: start, conduct: hang}}, host: h3, for: 5s}
  - {at: 2s, do: crash_service, host: h3}
  - {at: 18s, do: {driver: {action: notify, conduct: hang}}, host: h3, for: 2s}
  - {at: 18s, do: crash_service, host: h2}
until: 42s
