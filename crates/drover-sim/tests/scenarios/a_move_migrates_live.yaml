about: >-
  The machine changes hosts without a stop. When a migration fails, both hosts are cleared before
  it starts again.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: vm
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h2]}
    resources:
      - {name: vm, ocf: {agent: 'sim:disk', migrate: true}}
      - {name: server, process: {command: [serve]}}
script:
  - {at: 2s, do: {command: {move: {service: vm}}}}
  - {at: 4s, do: {driver: {action: migrate_to, conduct: fail}}}
  - {at: 5s, do: {command: {move: {service: vm}}}}
until: 8s
