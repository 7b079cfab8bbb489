about: >-
  Another pool would give the service an empty volume, so the change is refused until it is
  unprovisioned.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Pool, name: near, folder: /srv/near}
  - {kind: Pool, name: far, folder: /srv/far, shared: true}
  - {kind: Volume, name: data, pool: far}
  - {kind: Service, name: db, resources: [{name: data, volume: {name: data, mount: /srv/db}}]}
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Volume, name: data, pool: near}]}}}}
  - {at: 3s, do: {command: {unprovision: {services: [db]}}}}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Volume, name: data, pool: near}]}}}}
  - {at: 5s, do: {command: {provision: {service: db}}}}
until: 7s
