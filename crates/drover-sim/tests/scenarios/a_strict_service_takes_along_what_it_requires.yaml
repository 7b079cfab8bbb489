about: >-
  The database runs out of restarts, so its mount and all else that requires the mount move with it.
hosts: {h0: witness, h1: agent, h2: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: mount, status: {hosts: [h1]}, resources: [{name: holder, process: {command: [hold]}}]}
  - {kind: Service, name: db, after: [mount], strict: true, placement: {requires: [mount]}, resources: [{name: server, restarts: 0, process: {command: [serve]}}]}
  - {kind: Service, name: backup, placement: {requires: [mount]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: crash_service, service: db, host: h1}
until: 10s
