about: >-
  Each script asks for the other's service. The child that would wait out of order fails.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}]}
  - {kind: Service, name: web, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 1s, do: {command: {lock: {claims: [{lock: service/db, exclusive: true}], ttl: 4s}}}}
  - {at: 1100ms, do: {command: {lock: {claims: [{lock: service/web, exclusive: true}], ttl: 2s}}}}
  - {at: 1200ms, do: {submit: {operation: {restart: {service: db}}, filing: {parent: '1'}}}}
  - {at: 2s, do: {submit: {operation: {restart: {service: db}}, filing: {parent: '2'}}}}
  - {at: 2100ms, do: {submit: {operation: {restart: {service: web}}, filing: {parent: '1'}}}}
until: 6s
