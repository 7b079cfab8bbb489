about: The primary commits alone for a while after its replica is cut off, and then dies.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Secret, name: db-postgres, data: {superuser: a, replication: b}}
  - kind: Service
    name: db
    topology: promotable
    replicas: 2
    placement: {hosts: [h4, h3]}
    resources: [{name: data, role: promotable, postgres: {data: /srv/db, synchronous: 0}, check: {interval: 500ms}}]
script:
  - {at: 3s, do: cut, host: h4, peer: h3}
  - {at: 8s, do: destroy, host: h4}
until: 17s
