about: >-
  The highest number goes, and the instance on the overloaded host takes over its host. Under its
  minimum the service warns.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: web
    topology: flex
    replicas: {min: 2, target: 3, max: 3}
    placement: {hosts: [h1, h2, h3]}
    status: {hosts: [h1, h2, h3]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: memory_short, host: h1}
  - {at: 3s, do: {command: {scale: {service: web, replicas: 2}}}}
  - {at: 5s, do: power_off, host: h2}
until: 10s
