about: >-
  A script holds db and then dies. The failover goes ahead, and the restart once the lock has run out.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
script:
  - {at: 1s, do: {command: {lock: {claims: [{lock: service/db, exclusive: true}, {lock: cluster, exclusive: true}], ttl: 8s}}}}
  - {at: 1500ms, do: {command: {restart: {service: db}}}}
  - {at: 2s, do: power_off, host: holder}
until: 14s
