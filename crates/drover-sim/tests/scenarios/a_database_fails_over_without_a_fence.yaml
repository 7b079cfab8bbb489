about: >-
  The primary is cut off, and there is no fence. Both replicas leave it, and one is promoted.
  The old primary rejoins when the link is back.
hosts: {h1: control, h2: control, h3: control}
fence: []
specs:
  - {kind: Secret, name: db-postgres, data: {superuser: a, replication: b}}
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h3, h2, h1]}
    resources: [{name: data, role: promotable, postgres: {data: /srv/db}, check: {interval: 1s}}]
script:
  - {at: 3s, do: cut, host: h3, for: 10s}
until: 25s
