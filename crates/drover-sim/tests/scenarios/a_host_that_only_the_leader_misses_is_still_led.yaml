about: >-
  The other control hosts pass its reports and orders on. It is not fenced, its service is moved,
  and moved back, and fails over when the host dies.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h4, h3]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 3s, do: cut, host: h4, peer: leader}
  - {at: 10s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 13s, do: {command: {move: {service: db, to: h4}}}}
  - {at: 16s, do: power_off, host: h4}
until: 21s
