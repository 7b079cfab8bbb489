about: >-
  The driver finds something left after each stop. db starts elsewhere only when both of its
  resources are gone.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}}, {name: address, ip: {address: 192.0.2.50/24}}]
    status: {hosts: [h2]}
script:
  - {at: 4s, do: {driver: {action: stop, conduct: fail}}, host: h2, for: 12s}
  - {at: 5s, do: {command: {move: {service: db, to: h3}}}}
until: 30s
