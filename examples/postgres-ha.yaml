# Three copies of PostgreSQL that fail over and heal by themselves. Each host needs only the
# distribution's server package. To try it on one machine:
#
#     drover run examples/postgres-ha.yaml --hosts 3
#
# A failover loses no acknowledged commit. docs/postgresql.md has the rest.
kind: Cluster
discovery: {http_port: 7423, dns_port: 7453}
---
kind: Service
name: db
topology: promotable
replicas: 3
resources:
  - name: postgres
    role: promotable
    postgres:
      # This needs no root. On real hosts, name a folder that nothing cleans, such as /srv/db/data.
      data: "/var/tmp/drover-db/{host}"
      port: 5543
      access: ["hostssl all all samenet scram-sha-256"]
