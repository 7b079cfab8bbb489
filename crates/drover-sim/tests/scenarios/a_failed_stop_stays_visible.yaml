about: >-
  A stop fails, and works at the next try. The host is marked until `clear`.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h2]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 2s, do: {driver: {action: stop, conduct: fail}}, for: 3s}
  - {at: 3s, do: {command: {move: {service: db}}}}
until: 12s
