about: >-
  A resource stops with those after it and stays so. `start` brings it back, and a restart keeps
  the grant.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources:
      - {name: data, ocf: {agent: 'sim:disk'}}
      - {name: server, process: {command: [serve]}}
script:
  - {at: 2s, do: {command: {resource: {service: db, ask: {stop: data}}}}}
  - {at: 12s, do: {command: {start: {service: db}}}}
  - {at: 14s, do: {command: {resource: {service: db, ask: {restart: server}}}}}
  - {at: 16s, do: {command: {resource: {service: db, ask: {stop: server}}}}}
until: 18s
