# PostgreSQL on a disk that three hosts share, behind a floating address.
#
# Change the addresses, the BMC password and the disk to your own. The disk holds an ext4 file
# system with a database cluster in its folder `data`, and no host mounts it or starts PostgreSQL
# by itself.
#
# Set `cipher` to a suite that your BMCs offer, usually 3 or 17. Without it ipmitool asks them on
# every call, and waits many seconds for one that does not answer the question.
kind: Secret
name: bmc
data: {password: change-me}
---
kind: Host
name: h1
fence:
  - agent: fence_ipmilan
    params:
      {ip: 192.0.2.11, lanplus: "1", cipher: "3", username: admin, password: {secret: bmc/password}}
---
kind: Host
name: h2
fence:
  - agent: fence_ipmilan
    params:
      {ip: 192.0.2.12, lanplus: "1", cipher: "3", username: admin, password: {secret: bmc/password}}
---
kind: Host
name: h3
fence:
  - agent: fence_ipmilan
    params:
      {ip: 192.0.2.13, lanplus: "1", cipher: "3", username: admin, password: {secret: bmc/password}}
---
kind: Service
name: db
resources: # They start in this order and stop in reverse.
  - name: data
    filesystem: {device: /dev/disk/by-id/wwn-0x5000c500a1b2c3d4, mount: /srv/db, type: ext4}
  - name: postgres
    ocf:
      agent: "heartbeat:pgsql"
      params:
        pgctl: /usr/lib/postgresql/15/bin/pg_ctl
        pgdata: /srv/db/data
        socketdir: /run/postgresql
        logfile: /var/log/postgresql/db.log
    check: {interval: 10s}
  - name: address
    ip: {address: 192.0.2.50/24}
