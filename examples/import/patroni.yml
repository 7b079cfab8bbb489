# One member of a Patroni cluster. Try: drover import patroni examples/import/patroni.yml
scope: shop
name: h1
restapi:
  listen: 192.0.2.1:8008
etcd3:
  hosts: 192.0.2.1:2379
bootstrap:
  dcs:
    ttl: 30
    synchronous_mode: true
    synchronous_mode_strict: true
    postgresql:
      use_pg_rewind: true
      parameters:
        max_connections: 200
        wal_log_hints: "on"
      pg_hba:
        - host replication replicator 192.0.2.0/24 scram-sha-256
        - host all all 192.0.2.0/24 scram-sha-256
postgresql:
  listen: 192.0.2.1,127.0.0.1:5432
  connect_address: 192.0.2.1:5432
  data_dir: /var/lib/postgresql/15/shop
  bin_dir: /usr/lib/postgresql/15/bin
  authentication:
    superuser: {username: postgres, password: change-me}
    replication: {username: replicator, password: change-me}
  parameters:
    work_mem: 16MB
  callbacks:
    on_role_change: /usr/local/bin/tell-the-balancer
tags:
  nofailover: false
