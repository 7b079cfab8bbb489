about: >-
  The other hosts are provisioned all the same, and the job says which one is not.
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
  - {at: 2s, do: {driver: {action: provision, conduct: fail}}, host: h3}
  - {at: 3s, do: {command: {provision: {service: db}}}}
until: 6s
