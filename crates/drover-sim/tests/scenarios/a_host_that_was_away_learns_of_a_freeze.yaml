about: >-
  The cluster is frozen while a daemon is down and its service dies. The daemon returns and
  restarts nothing until the thaw.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h4]}
    status: {hosts: [h4]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: stop_daemon, host: h4, for: 4s}
  - {at: 3s, do: {command: {freeze_scope: {scope: cluster}}}}
  - {at: 4s, do: crash_service}
  - {at: 14s, do: {command: {thaw_scope: {scope: cluster}}}}
until: 17s
