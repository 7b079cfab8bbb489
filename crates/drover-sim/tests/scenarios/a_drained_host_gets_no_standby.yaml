about: >-
  A drained host loses its standby instance, and is not given a new one to lose again.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2, h3]}
    status: {hosts: [h2]}
    resources:
      - {name: link, standby: true, process: {command: [link]}}
      - {name: data, ocf: {agent: 'sim:disk'}}
script:
  - {at: 3s, do: {command: {host: {host: h3, change: {set_aside: {aside: drained, force: false}}}}}}
until: 8s
heal: true
