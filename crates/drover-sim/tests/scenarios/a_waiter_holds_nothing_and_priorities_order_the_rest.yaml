about: >-
  The job that needs both services lets the restart of web pass. Once db is free, the higher priority
  goes first, and a job that comes after a failed one fails.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: web, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: {command: {lock: {claims: [{lock: service/db, exclusive: true}], ttl: 2s}}}}
  - {at: 1100ms, do: {command: {lock: {claims: [{lock: service/db, exclusive: true}, {lock: service/web, exclusive: true}], ttl: 1s}}}}
  - {at: 1200ms, do: {command: {restart: {service: web}}}}
  - {at: 1300ms, do: {command: {restart: {service: db}}}}
  - {at: 1400ms, do: {submit: {operation: {move: {service: db, to: h3}}, filing: {priority: 5}}}}
  - {at: 1500ms, do: {submit: {operation: {stop: {service: web}}, filing: {after: [{job: '1', ends: [done]}]}}}}
until: 6s
