about: >-
  The application, on another host, restarts when the database restarts in place, stops before the
  database moves, and restarts when it fails over. A restart of the database's daemon disturbs nothing.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h1, h2]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: app, after: [db], strict: true, placement: {hosts: [h3]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: kill_daemon, host: h1}
  - {at: 10s, do: crash_service, service: db, host: h1}
  - {at: 15s, do: {command: {move: {service: db}}}}
  - {at: 20s, do: destroy, host: h2}
until: 30s
