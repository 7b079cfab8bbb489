# PostgreSQL with a copy on each of three hosts, and a floating address on the primary.
#
# docs/replication.md says how to prepare the data. Give each host a fence method too, as
# postgres.yaml does.
kind: Service
name: db
topology: promotable
replicas: 3
placement: {hosts: [h1, h2, h3]}
resources:
  - name: postgres
    role: promotable
    ocf:
      agent: "heartbeat:pgsql"
      params:
        pgctl: /usr/lib/postgresql/15/bin/pg_ctl
        psql: /usr/lib/postgresql/15/bin/psql
        pgdata: /srv/db/data
        tmpdir: /srv/db/agent
        socketdir: /run/postgresql
        logfile: /var/log/postgresql/db.log
        rep_mode: sync
        node_list: h1 h2 h3
        repuser: replicator
        # A replica tries each host until it finds the primary.
        master_ip: h1,h2,h3
        primary_conninfo_opt: target_session_attrs=primary connect_timeout=2
    check: {interval: 2s}
  - name: address
    role: primary
    ip: {address: 192.0.2.50/24}
