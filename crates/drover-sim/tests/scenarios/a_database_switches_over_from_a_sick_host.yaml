about: >-
  The primary's host is sick, so the primary goes to the one healthy replica. No copy moves.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: []
specs:
  - {kind: Cluster, checks: [{name: disk, path: /srv, interval: 1s}]}
  - {kind: Secret, name: db-postgres, data: {superuser: a, replication: b}}
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h3, h2, h1, h4]}
    resources: [{name: data, role: promotable, postgres: {data: /srv/db}, check: {interval: 1s}}]
script:
  - {at: 3s, do: sick, host: h3}
  - {at: 3s, do: sick, host: h2}
until: 25s
