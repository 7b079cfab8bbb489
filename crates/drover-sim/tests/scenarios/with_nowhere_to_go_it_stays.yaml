about: >-
  A vital resource is out of restarts, but no other host can take the service. It has failed, but nothing else of it
  stops, no host is reset, and `clear` tries again.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Cluster, crash_command: [crash]}
  - kind: Service
    name: db
    on_failure: crash
    placement: {hosts: [h2]}
    status: {hosts: [h2]}
    resources:
      - {name: data, ocf: {agent: 'sim:disk'}}
      - {name: server, restarts: 0, process: {command: [serve]}}
script:
  - {at: 2s, do: crash_service}
  - {at: 6s, do: {command: {clear: {service: db}}}}
  - {at: 8s, do: crash_service}
until: 10s
