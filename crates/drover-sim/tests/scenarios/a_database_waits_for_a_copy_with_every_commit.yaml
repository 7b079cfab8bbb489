about: >-
  The primary and one replica lose power. The last copy may lack commits, so nothing is promoted
  until that replica is back.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent}
fence: []
specs:
  - {kind: Secret, name: db-postgres, data: {superuser: a, replication: b}}
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h4, h5, h3]}
    resources: [{name: data, role: promotable, postgres: {data: /srv/db}, check: {interval: 1s}}]
script:
  - {at: 3s, do: power_off, host: h4}
  - {at: 3s, do: power_off, host: h5, for: 12s}
until: 25s
