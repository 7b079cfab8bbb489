about: >-
  Every disk and the store stall for seconds while an agent has orders to record. Heartbeats go on,
  and db stays.
hosts: {h1: control, h2: control, h3: control}
fence: [{watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
  - kind: Service
    name: web
    placement: {hosts: [h2]}
    resources: [{name: server, process: {command: [web]}}]
    status: {hosts: [h2]}
script:
  - {at: 5s, do: {disk_slow: 8s}, for: 30s}
  - {at: 5s, do: {store_slow: 4s}, for: 30s}
  - {at: 6s, do: {command: {restart: {service: web}}}}
until: 50s
