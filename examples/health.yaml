# Services leave a host that has lost its gateway or its disk. docs/health.md has the rest.
kind: Cluster
checks:
  - {name: gateway, ping: [192.0.2.254]}
---
kind: Host
name: h1
labels: {tier: db}
checks:
  - {name: san, path: /dev/disk/by-id/wwn-0x5000c500a1b2c3d4}
  - {name: raid, command: [/usr/local/bin/raid-ok], interval: 1m, advisory: true, remedy: replace the failed disk}
---
kind: Service
name: shop
placement:
  where: tier == db and not (spare or pingd < 1)
resources:
  - {name: server, process: {command: [sleep, infinity]}}
