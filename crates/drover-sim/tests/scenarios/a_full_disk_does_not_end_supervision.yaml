about: >-
  The disks and the store are full. A crashed service is still restarted, a command is refused, and
  commands work once there is space.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, process: {command: [web]}}], status: {hosts: [h1]}}
script:
  - {at: 5s, do: disk_full, for: 20s}
  - {at: 5s, do: store_full, for: 20s}
  - {at: 7s, do: crash_service, host: h1}
  - {at: 10s, do: {command: {move: {service: web, to: h2}}}}
  - {at: 30s, do: {command: {move: {service: web, to: h3}}}}
until: 40s
