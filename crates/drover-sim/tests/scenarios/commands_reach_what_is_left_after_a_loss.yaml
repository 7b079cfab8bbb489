about: >-
  A host is gone for good. The replicas that are left restart, though not by way of the primary's
  resource; a service that does not fail over starts elsewhere when told, and cannot be given back.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    topology: promotable
    replicas: 3
    status: {hosts: [h1, h2, h3]}
    resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk'}}]
  - kind: Service
    name: web
    orchestrate: start
    placement: {hosts: [h3, h1]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: destroy, host: h3}
  - {at: 2s, do: {command: {fence: {host: h3, confirm: true}}}}
  - {at: 7s, do: {command: {resource: {service: db, ask: {restart: data}}}}}
  - {at: 8s, do: {command: {restart: {service: db}}}}
  - {at: 11s, do: {command: {start: {service: web}}}}
  - {at: 12s, do: {command: {place: {service: web}}}}
until: 13s
