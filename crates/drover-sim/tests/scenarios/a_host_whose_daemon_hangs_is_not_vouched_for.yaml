about: The guard keeps the host alive, but nothing checks its service, which has crashed. That is not shown as up.
hosts: {h1: control, h2: agent}
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2]}
    status: {hosts: [h2]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: pause_daemon, host: h2}
  - {at: 3s, do: crash_service, host: h2, service: db}
until: 9s
