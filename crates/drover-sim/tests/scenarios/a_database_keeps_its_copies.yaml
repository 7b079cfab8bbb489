about: >-
  A replica that starts while the replicas are told to leave a lost primary has none to follow.
  And the service cannot be scaled to no copies, whose successors might lack its data.
hosts: {h1: control, h2: control, h3: control}
fence: []
specs:
  - {kind: Secret, name: db-postgres, data: {superuser: a, replication: b}}
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h2, h1, h3]}
    resources: [{name: data, role: promotable, postgres: {data: /srv/db}, check: {interval: 1s}}]
script:
  - {at: 2s, do: {command: {scale: {service: db, replicas: 0}}}}
  - {at: 3s, do: power_off, host: h3, for: 2s}
  - {at: 4s, do: power_off, host: h2, for: 12s}
until: 25s
