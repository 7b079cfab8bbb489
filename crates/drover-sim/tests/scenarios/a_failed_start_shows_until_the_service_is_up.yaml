about: >-
  Both services fail to start on their first host. The one with `clear_when_up` forgets that once
  it is up on the next.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2, h3, h1]}
    status: {hosts: [h2]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: web
    placement: {hosts: [h2, h3, h1]}
    clear_when_up: true
    status: {hosts: [h2]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 0s, do: {driver: {action: start, conduct: fail}}, host: h2}
until: 4s
