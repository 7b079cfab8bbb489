about: >-
  Until it is provisioned on the other hosts it cannot move. After that it does.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h2]}
    resources:
      - {name: disk, shared: true, commands: {provision: [format]}, ocf: {agent: 'sim:disk'}}
      - {name: server, commands: {provision: [install]}, process: {command: [serve]}}
script:
  - {at: 2s, do: {command: {move: {service: db}}}}
  - {at: 3s, do: {command: {provision: {service: db}}}}
  - {at: 5s, do: power_off, host: h2}
until: 12s
