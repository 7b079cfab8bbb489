about: >-
  The only replica that may be promoted loses power, and the third copy acknowledges the commits.
  Once it is back, it takes over from a lost primary.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Secret, name: db-postgres, data: {superuser: a, replication: b}}
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    placement: {hosts: [h4, h5, h6], never_primary: [h6]}
    resources: [{name: data, role: promotable, postgres: {data: /srv/db}, check: {interval: 500ms}}]
script:
  - {at: 3s, do: power_off, host: h5, for: 8s}
  - {at: 20s, do: destroy, host: h4}
until: 28s
