about: >-
  db has one host. With `force` it stops in place, and returns with the host.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, orchestrate: start, placement: {hosts: [h2]}, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: {command: {tour: {hosts: [h2], visit: {command: [reboot], reboot: true}}}}}
  - {at: 2s, do: {command: {tour: {hosts: [h2], visit: {command: [reboot], reboot: true, force: true}}}}}
until: 8s
