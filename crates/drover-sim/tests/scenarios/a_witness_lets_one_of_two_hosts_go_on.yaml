about: >-
  One of two hosts dies. With the vote of the witness, the other fences it and takes db.
hosts: {h1: control, h2: control, h3: witness}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h1]}}
script:
  - {at: 5s, do: destroy, host: h1}
until: 25s
