about: >-
  The backup has db on h1, but it has since moved to h3, which is cut off. Nothing starts until h3
  has told what it runs, and then db stays where it is.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h1]}}
script:
  - {at: 2s, do: backup}
  - {at: 3s, do: {command: {move: {service: db, to: h3}}}}
  - {at: 8s, do: cut, host: h3, for: 15s}
  - {at: 8s, do: restore, host: h1}
until: 30s
