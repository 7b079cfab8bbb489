about: >-
  The leader hears the host, but not the other way round.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h4, h3]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 3s, do: deafen, host: h4, peer: leader}
  - {at: 5s, do: {command: {move: {service: db, to: h3}}}}
until: 12s
