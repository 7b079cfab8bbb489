about: >-
  A fenced host boots, still cut off. It fences nobody and starts nothing, and rejoins when the link
  returns.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: cut, host: h2, for: 55s}
until: 70s
