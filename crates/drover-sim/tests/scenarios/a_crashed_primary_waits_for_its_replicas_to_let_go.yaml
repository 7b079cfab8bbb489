about: >-
  The primary crashes, and one replica is slow to take the notice of it. The crashed copy stays
  down until then, as it would come back empty and that replica would copy it.
hosts: {h1: control, h2: control, h3: control}
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h3, h2, h1]}
    resources:
      - {name: data, role: promotable, ocf: {agent: 'sim:disk'}, check: {interval: 1s}, timeout: {start: 5s}}
script:
  - {at: 4s, do: {driver: {action: notify, conduct: hang}}, host: h1, for: 1s}
  - {at: 4s, do: crash_service, host: h3}
until: 40s
