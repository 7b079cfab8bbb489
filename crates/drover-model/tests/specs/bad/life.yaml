kind: Service
name: plain
start_batch: 0
after: [db@]
orchestrate: false
resources:
  - {name: disk, ocf: {agent: "heartbeat:Dummy"}, role: promotable}
  - {name: link, process: {command: [link]}, standby: true}
  - {name: vm, ocf: {agent: "heartbeat:VirtualDomain", migrate: true}}
overrides:
  - resources: [{name: nothing, process: {command: [x]}}]
  - hosts: [h1]
    resources: [{name: link, process: {command: [link]}}]
---
kind: Service
name: replicated
topology: promotable
replicas: 17
placement: {hosts: [h1], dr_hosts: [h1], per_host: 2}
resources:
  - {name: server, process: {command: [serve]}, role: primary}
