- {kind: Secret, name: bmc, data: {password: "hunter2\n"}}
---
- {kind: Host, name: h1, location: {zone: east, rack: r1}}
- kind: Host
  name: h2
  location: {zone: west, rack: r1}
  fence:
    - {agent: fence_x, params: {password: {secret: bmc/password}}}
    - all: [{agent: fence_x, params: {password: {secret: bmc/pasword}}}]
- kind: Service
  name: shop/db
  resources: &shared
    - {name: address, ip: {address: 192.0.2.1/24}}
    - {name: disk, filesystem: {device: /dev/sdb, mount: /a, type: xfs}}
    - {name: scratch, filesystem: {device: tmpfs, mount: /b, type: tmpfs}}
- {kind: Service, name: storage, resources: *shared}
- kind: Service
  name: web
  after: [db, storge, mail]
  resources:
    - {name: server, process: {command: [serve], env: {KEY: {secret: bcm/password}}}}
