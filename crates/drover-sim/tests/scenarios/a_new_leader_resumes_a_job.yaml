about: >-
  The leader dies in the middle of a move. Its successor finishes the job.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 5s, when: stop, do: power_off, host: leader}
until: 20s
