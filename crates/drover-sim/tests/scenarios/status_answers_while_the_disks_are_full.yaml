about: >-
  The disks and the store fill up and stay full. A stop cannot be stored and does nothing. At the end
  there is still a status, in which web is up.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: web, resources: [{name: server, process: {command: [web]}}], status: {hosts: [h1]}}
script:
  - {at: 5s, do: disk_full}
  - {at: 5s, do: store_full}
  - {at: 7s, do: {command: {stop: {service: web}}}}
until: 20s
