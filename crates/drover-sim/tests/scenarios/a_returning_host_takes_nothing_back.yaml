about: >-
  The preferred host returns after a failover. db stays where it is until an operator moves it.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2, h3]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h2]}
script:
  - {at: 5s, do: power_off, host: h2}
  - {at: 120s, do: {command: {move: {service: db, to: h2}}}}
until: 125s
