about: >-
  All hosts lose power while one hands over. After the boot the job leaves that host alone.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h3]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h3]}}
script:
  - {at: 2s, do: {driver: {action: stop, conduct: hang}}, host: h3, for: 1s}
  - {at: 2s, do: {command: {hand_over: {host: h3}}}}
  - {at: 4s, do: power_off, for: 2s}
until: 20s
