about: >-
  The holder is cut off and cannot be fenced. When it returns, its copy of db goes on without a
  restart.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: cut, host: h2, for: 20s}
until: 35s
