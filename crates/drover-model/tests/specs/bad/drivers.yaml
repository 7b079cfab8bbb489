kind: Service
name: programs
resources:
  - {name: a, script: {stop: []}}
  - {name: b, script: {lsb: nginx, start: [x], user: -root}}
  - {name: c, task: {command: [x], every: 5m, cron: "@daily"}}
  - {name: d, task: {command: [x], cron: "0 25 * * *"}}
  - {name: e, task: {command: [x], run_timeout: 5m}}
  - {name: f, sync: {path: /, every: 0s, options: [/etc], peers: []}}
  - {name: g, systemd: {unit: "*.service"}}
  - {name: h, sync: {path: /a, volume: a}}
---
kind: Service
name: containers
resources:
  - name: a
    container:
      image: --privileged
      mounts: [{source: "/a,ro=false", target: b}]
      ports: ["80", "8080:80", "[::1]:53:53/udp", "1:2/icmp"]
      network_of: b
      args: [--restart=always, --cap-add, NET_ADMIN]
---
kind: Service
name: common
resources:
  - name: a
    process: {command: [x]}
    commands: {boot: [], after: {stop: [""]}}
    files:
      - {path: /etc/a, content: x, mode: 4755}
      - {path: /etc/a, content: x, mode: 0640}
      - {path: etc/../b, content: x}
    limits: {cpu: 0, memory: 512}
    timeout: {provision: 0s}
  - {name: b, ip: {address: 192.0.2.1/24}, limits: {cpu: 1}, inside: a}
  - {name: c, process: {command: [x]}, limits: {cpu: 1}, inside: a}
  - {name: d, volume: {name: data, mount: srv, backing: {}}, shared: true}
---
- {kind: Pool, name: none}
- {kind: Pool, name: two, folder: srv, lvm: -vg}
- {kind: Pool, name: twice, devices: [/dev/a, /dev/a]}
- {kind: Volume, name: tiny, pool: p, size: 100MiB, type: xfs}
