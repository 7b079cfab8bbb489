kind: Hook
name: a
on: [service.stopp]
phase: pre
command: []
timeout: 0s
---
kind: Hook
name: b
on: [host.lost]
phase: post
command: [x]
url: ftp://x
---
kind: Service
name: web
topology: flex
replicas: 2
ok_to_stop: []
rollout: {batch: 0, max_unavailable: 0, by: "", on_failure: undo}
---
kind: Service
name: web2
topology: flex
replicas: 2
ok_to_stop: []
rollout: {batch: 0, max_unavailable: 0, deadline: 0s}
