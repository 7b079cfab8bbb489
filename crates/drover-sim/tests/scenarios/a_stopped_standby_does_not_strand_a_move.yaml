about: >-
  A standby resource is stopped only where the service does not run, and returns when the service
  moves there.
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
  - {at: 2s, do: {command: {resource: {service: db, ask: {stop: link}}}}}
  - {at: 3s, do: {command: {move: {service: db}}}}
until: 5s
