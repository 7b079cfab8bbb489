about: >-
  What can move does, the rest stops, and nobody is fenced. After its reboot the host takes work
  again.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h3, h2]}
    status: {hosts: [h3]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: local
    placement: {hosts: [h3]}
    status: {hosts: [h3]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {command: {hand_over: {host: h3}}}}
  - {at: 4s, do: power_off, host: h3, for: 5s}
until: 15s
