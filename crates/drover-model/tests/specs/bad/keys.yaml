kind: Service
nmae: web
replica: 3
hosts: [h1]
capacity: {cpu: 1}
colour:
placement:
  after: [db]
resources:
  - name: server
    command: [serve]
  - name: both
    process: {command: [serve]}
    ip: {address: 192.0.2.1/24}
  - proces: {comand: [serve]}
---
kind: Host
name: h1
labels: {a: 1, a: 2, tier:db}
fence:
  - {agnet: fence_x}
  - {agent: fence_x, watchdog: {device: /dev/watchdog}}
  - {script: fence_x}
kind: Host
---
Kind: servce
name: a
---
kind: Deployment
---
name: a
---
just words
