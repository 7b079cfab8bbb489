about: >-
  The target is cut off as the migration ends. Nothing starts elsewhere until it is fenced.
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
  - {at: 2s, do: {command: {move: {service: vm, to: h3}}}}
  - {at: 2s, when: stop, do: deafen, host: h3}
  - {at: 2500ms, do: cut, host: h3}
until: 14s
