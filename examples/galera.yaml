# MariaDB Galera under the stock agent: three copies, each of which takes writes. Each host needs the
# packages mariadb-server, galera-4, rsync and resource-agents, with MariaDB's own unit disabled.
#
# The agent founds the cluster on the copy that has the most. After an outage of all hosts it waits
# for every one of them, unless the last to stop has stopped cleanly.
kind: Config
name: galera
data:
  my.cnf: |
    [mysqld]
    bind_address = 0.0.0.0
    binlog_format = ROW
    wsrep_cluster_address = gcomm://h1,h2,h3
    wsrep_on = ON
    wsrep_provider = /usr/lib/galera/libgalera_smm.so
---
kind: Service
name: galera
topology: span
placement: {hosts: [h1, h2, h3]}
resources:
  - name: db
    ocf:
      agent: heartbeat:galera
      promote: true
      params:
        wsrep_cluster_address: gcomm://h1,h2,h3
        config: /run/galera/my.cnf
        additional_parameters: --wsrep-node-address={address}
        log: /var/lib/mysql/error.log
    files: [{path: /run/galera/my.cnf, mode: "0644", content: {config: galera/my.cnf}}]
    # A copy that joins must get all of the data within the time for a start.
    timeout: {start: 30m, stop: 2m}
