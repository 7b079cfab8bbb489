about: >-
  h2 runs nothing when it hands over, and takes nothing all the same.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h3, h2, h1]}, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h3]}}
script:
  - {at: 2s, do: {command: {hand_over: {host: h2}}}}
  - {at: 2s, do: {command: {hand_over: {host: h3}}}}
until: 5s
